# From the repository's root: buf generate --template examples/go/buf.gen.yaml
version: v2
managed:
  enabled: true
  disable:
    - path: google
  override:
    - file_option: go_package_prefix
      value: example.com/kibitz-client/gen
inputs:
  - directory: .
    paths: [proto/kibitz/v1]
plugins:
  - local: [go, -C, examples/go, tool, protoc-gen-go]
    out: examples/go/gen
    opt: paths=source_relative
  - local: [go, -C, examples/go, tool, protoc-gen-go-grpc]
    out: examples/go/gen
    opt: paths=source_relative
