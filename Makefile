# Each target installs its dependencies in .venv. Any Python can bootstrap it. uv then finds or downloads the
# version in .python-version, because ONNX Runtime has no build for 3.15.
PYTHON ?= python3
GAME ?= doudizhu
TAG ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
BIN := .venv/bin
# uv.lock is applied as constraints, so that a package mirror is still used.
CONSTRAINTS := .venv/constraints.txt
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints $(CONSTRAINTS) --editable
PROTOS := proto/kibitz/v1/*.proto proto/kibitz/internal/v1/*.proto
RELEASED_PROTOS := tests/releases/protos-0.5.0.binpb
PROTOC := PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto
GENERATE_GO_STUBS := $(BIN)/buf generate --template examples/go/buf.gen.yaml

# One more worker than CI has cores, because the cluster tests spend much of their time waiting.
WORKERS ?= 3

.PHONY: help run play cluster compose images example-go setup test test-suites test-kernels test-browser \
	test-cluster test-deploy test-cold test-katago chaos fuzz soak lint format proto manifests bench clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-13s %s\n", $$1, $$2 }' Makefile

run: .venv/serving ## Serve the console and HTTP on port 8080, and gRPC on 50051; pass options in ARGS
	exec $(BIN)/kibitz serve $(ARGS)

play: .venv/serving ## Play in the terminal; GAME is doudizhu, holdem or go
	exec $(BIN)/kibitz play $(GAME) $(ARGS)

cluster: .venv/clustering ## Run Kafka, PostgreSQL, Triton and the five services until Ctrl-C
	exec $(BIN)/python -m tools.local_cluster $(ARGS)

compose: .secrets ## Run the cluster in Docker, with Prometheus and Grafana; ARGS='--profile gpu' for a GPU
	docker compose $(ARGS) up --build

images: ## Build both images, and push them to REGISTRY
	$(if $(REGISTRY),,$(error Set REGISTRY, for example: make images REGISTRY=registry.example.com/games))
	docker build --target serving --tag $(REGISTRY)/kibitz:$(TAG) $(ARGS) .
	docker build --target trainer --tag $(REGISTRY)/kibitz-trainer:$(TAG) $(ARGS) .
	docker push $(REGISTRY)/kibitz:$(TAG)
	docker push $(REGISTRY)/kibitz-trainer:$(TAG)

example-go: .venv/developing ## Generate a Go client, and play one game through a running server
	$(GENERATE_GO_STUBS)
	go -C examples/go run . $(ARGS)

# A missing tool is not an error here. Its tests are skipped, or fail when CI=true.
setup: .venv/developing ## Download the tests' servers and tools, and build the Go example's dependencies
	$(BIN)/python -m tools.prefetch & \
	$(GENERATE_GO_STUBS) && go -C examples/go build -o /dev/null; wait

test: .venv/developing ## Run the linters and every test suite
	$(MAKE) --jobs 2 --keep-going test-suites lint

test-suites: test-kernels
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup --no-loadscope-reorder $(ARGS)

test-kernels: .venv/developing
	$(BIN)/python -m compileall -q libs services
	$(BIN)/python -m tests.support.kernel_cache

test-browser: test-kernels ## Test the console in Chromium
	$(BIN)/pytest tests/services/console tests/system/browser $(ARGS)

test-cluster: test-kernels ## Test on real Kafka, PostgreSQL and Triton
	$(BIN)/pytest tests/system/cluster tests/kibitz/storage $(ARGS)

test-deploy: test-kernels ## Test the chart, the compose file, the Dockerfile and the alerts
	$(BIN)/pytest tests/system/deployment $(ARGS)

test-cold: .venv/developing ## Test the wheel and the images with empty caches and production compiler settings
	COLD_KERNELS=1 $(BIN)/pytest --timeout 3600 tests/system/install tests/system/deployment/test_running.py $(ARGS)

test-katago: .venv/developing ## Compare imported networks with the KataGo engine
	$(BIN)/pytest --timeout 0 tests/kibitz/games/go/against_katago.py $(ARGS)

chaos: .venv/developing ## Kill and freeze each cluster process under load, for three rounds
	CHAOS_ROUNDS=3 $(BIN)/pytest --timeout 0 -s tests/system/cluster/test_chaos.py tests/system/cluster/kafka_failover.py $(ARGS)

fuzz: .venv/developing ## Fuzz the parsers of views, records, files, networks and GTP, for 30 rounds
	FUZZ_ROUNDS=30 FUZZ_SEED=$$(date +%s) $(BIN)/pytest --timeout 0 tests/kibitz/test_fuzz.py $(ARGS)

soak: .venv/developing ## Keep the cluster under load for 20 minutes, and check for leaks
	$(BIN)/pytest --timeout 0 -s tests/system/cluster/soak.py $(ARGS)

lint: .venv/developing ## Check style, types, layers, the protos' compatibility, and that the stubs are current
	$(BIN)/uv lock --check --quiet
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/buf lint
	$(BIN)/buf breaking --against $(RELEASED_PROTOS)
	rm -rf .venv/stubs
	$(call generate-stubs,.venv/stubs)
	for stubs in kibitz/v1 kibitz/internal/v1; do \
		diff -r -x __init__.py -x __pycache__ .venv/stubs/$$stubs libs/$$stubs \
			|| { echo "The stubs are out of date: run make proto."; exit 1; }; \
	done

format: .venv/developing ## Format the code
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

proto: .venv/developing ## Generate the stubs from proto/
	$(call generate-stubs,libs)

manifests: .venv/developing ## Generate the alerts, the dashboards and k8s/kibitz.yaml
	$(BIN)/python -m tools.manifests

bench: .venv/benchmarking ## Benchmark Kibitz and comparable libraries
	$(BIN)/python benchmarks/run.py $(ARGS)

clean: ## Remove the environment
	rm -rf .venv

define generate-stubs
mkdir -p $(1)
$(PROTOC) --python_out=$(1) --mypy_out=quiet:$(1) $(PROTOS)
$(PROTOC) --grpc_python_out=$(1) --mypy_grpc_out=quiet:$(1) $$(grep -l '^service ' $(PROTOS))
endef

# The directory's mode excludes other users. The files are world-readable, as each container has its own user.
.secrets:
	mkdir -m 700 $@
	for name in admin-key database-password grafana-password; do \
		od -An -tx1 -N24 /dev/urandom | tr -d ' \n' > $@/$$name; \
	done
	echo "postgresql://kibitz:$$(cat $@/database-password)@postgresql/kibitz" > $@/database-url
	chmod 644 $@/*

$(BIN)/uv:
	$(PYTHON) -m venv .venv/first
	.venv/first/bin/python -m pip install --quiet uv
	.venv/first/bin/uv venv --quiet --allow-existing --seed .venv
	.venv/first/bin/uv pip install --quiet --python $(BIN)/python uv
	rm -rf .venv/first

$(CONSTRAINTS): pyproject.toml uv.lock | $(BIN)/uv
	$(BIN)/uv export --quiet --frozen --no-hashes --no-emit-project --all-extras --all-groups --output-file $@
	touch $@

.venv/serving: $(CONSTRAINTS)
	$(INSTALL) .
	touch $@

.venv/clustering: $(CONSTRAINTS)
	$(INSTALL) '.[cluster,train]'
	touch $@

.venv/developing: $(CONSTRAINTS)
	$(INSTALL) '.[cluster,cuda,train]' --group dev
	touch $@

.venv/benchmarking: $(CONSTRAINTS)
	$(INSTALL) '.[cluster,train]' --group bench
	touch $@
