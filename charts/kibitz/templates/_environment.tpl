{{/*
Returns JSON with a Kibitz container's `env`, and its mounted `secrets`, each with a name and a list of files.
Takes a dict with root, service, env, and cpuRequestVariables, which maps a variable's name to the container
whose CPU request is its value.
*/}}
{{- define "kibitz.environment" -}}
{{- $ := .root -}}
{{- $values := $.Values -}}
{{- $literals := dict "KIBITZ_HOST" "0.0.0.0" "KIBITZ_OPS_PORT" 9464 "KIBITZ_LOG_LEVEL" $values.logLevel -}}
{{- $_ := set $literals "KIBITZ_DATABASE_POOL_SIZE" (get $values.database.poolSize .service) -}}
{{- $secretKeyRefs := dict "KIBITZ_DATABASE_URL" (list $values.database.secret $values.database.key) -}}
{{- $secretFiles := dict "PGSSLROOTCERT" (list "database-ca" $values.database.caSecret "ca.crt") -}}
{{- $internal := $values.tls.internal -}}

{{- if has .service (list "gateway" "search") -}}
  {{- $_ := set $literals "KIBITZ_DRAIN_SECONDS" $values.drainSeconds -}}
{{- end -}}

{{- if eq .service "gateway" -}}
  {{- $_ := set $literals "KIBITZ_SEARCH" (printf "dns:///%s:50052" (include "kibitz.host" (list $ "search"))) -}}
  {{- $_ := set $secretKeyRefs "KIBITZ_ADMIN_KEY" (list $values.adminKey.secret $values.adminKey.key) -}}
  {{- $_ := set $secretFiles "KIBITZ_TLS__CERT" (list "public" $values.tls.public.secret "tls.crt") -}}
  {{- $_ := set $secretFiles "KIBITZ_TLS__KEY" (list "public" $values.tls.public.secret "tls.key") -}}
  {{- $_ := set $secretFiles "KIBITZ_TLS__CLIENT_CA" (list "callers-ca" $values.tls.public.clientCaSecret "ca.crt") -}}
{{- else if eq .service "search" -}}
  {{- $_ := set $literals "KIBITZ_TRITON" (printf "dns:///%s:8001" (include "kibitz.host" (list $ "triton"))) -}}
  {{- if eq $values.triton.device "gpu" -}}
    {{- $_ := set $literals "KIBITZ_PLACEMENT__MAX_LOCAL_MB" 2 -}}
  {{- end -}}
  {{- $_ := set $secretFiles "KIBITZ_TLS__CERT" (list "internal" $internal.secret "tls.crt") -}}
  {{- $_ := set $secretFiles "KIBITZ_TLS__KEY" (list "internal" $internal.secret "tls.key") -}}
  {{- if $internal.mutual -}}
    {{- $_ := set $secretFiles "KIBITZ_TLS__CLIENT_CA" (list "internal" $internal.secret "ca.crt") -}}
  {{- end -}}
{{- else if eq .service "inference" -}}
  {{- $_ := set $literals "KIBITZ_TRITON" "127.0.0.1:8001" -}}
  {{- $_ := set $literals "KIBITZ_TRITON_REPOSITORY" "/models" -}}
  {{- $_ := set $literals "KIBITZ_TRITON_DEVICE" $values.triton.device -}}
{{- else if eq .service "collector" -}}
  {{- $_ := set $literals "KIBITZ_RETENTION_DAYS" $values.retentionDays -}}
{{- end -}}

{{- if and $internal.secret (has .service (list "gateway" "search" "inference")) -}}
  {{- $_ := set $literals "KIBITZ_CLIENT_TLS__NAME" $internal.name -}}
  {{- range $setting, $file := dict "CA" "ca.crt" "CERT" "tls.crt" "KEY" "tls.key" -}}
    {{- $_ := set $secretFiles (print "KIBITZ_CLIENT_TLS__" $setting) (list "internal" $internal.secret $file) -}}
  {{- end -}}
{{- end -}}

{{- if has .service (list "gateway" "collector") -}}
  {{- $kafka := $values.kafka -}}
  {{- $_ := set $literals "KIBITZ_KAFKA" (required "Set kafka.brokers, in the form HOST:PORT,HOST:PORT." $kafka.brokers) -}}
  {{- $_ := set $literals "KIBITZ_KAFKA_PREFIX" $kafka.prefix -}}
  {{- $_ := set $literals "KIBITZ_KAFKA_SECURITY__PROTOCOL" $kafka.protocol -}}
  {{- if hasPrefix "SASL" $kafka.protocol -}}
    {{- $_ := set $literals "KIBITZ_KAFKA_SECURITY__MECHANISM" $kafka.mechanism -}}
    {{- $_ := set $secretKeyRefs "KIBITZ_KAFKA_SECURITY__USERNAME" (list $kafka.credentialsSecret "username") -}}
    {{- $_ := set $secretKeyRefs "KIBITZ_KAFKA_SECURITY__PASSWORD" (list $kafka.credentialsSecret "password") -}}
  {{- end -}}
  {{- $_ := set $secretFiles "KIBITZ_KAFKA_SECURITY__CA" (list "kafka-ca" $kafka.caSecret "ca.crt") -}}
  {{- $_ := set $secretFiles "KIBITZ_KAFKA_SECURITY__CERT" (list "kafka" $kafka.certificateSecret "tls.crt") -}}
  {{- $_ := set $secretFiles "KIBITZ_KAFKA_SECURITY__KEY" (list "kafka" $kafka.certificateSecret "tls.key") -}}
{{- end -}}

{{- with $values.tracing.endpoint -}}
  {{- $_ := set $literals "OTEL_EXPORTER_OTLP_ENDPOINT" . -}}
  {{- $_ := set $literals "OTEL_TRACES_SAMPLER" "parentbased_traceidratio" -}}
  {{- $_ := set $literals "OTEL_TRACES_SAMPLER_ARG" $values.tracing.share -}}
{{- end -}}

{{- $env := dict -}}
{{- $secrets := dict -}}
{{- range $name, $file := $secretFiles -}}
  {{- if index $file 1 -}}
    {{- $_ := set $literals $name (printf "/etc/kibitz/%s/%s" (first $file) (last $file)) -}}
    {{- $volume := get $secrets (first $file) | default (dict "files" list) -}}
    {{- $_ := set $secrets (first $file) (dict "name" (index $file 1) "files" (append $volume.files (last $file) | uniq)) -}}
  {{- end -}}
{{- end -}}
{{- range $name, $secret := $secretKeyRefs -}}
  {{- $_ := set $env $name (dict "valueFrom" (dict "secretKeyRef" (dict "name" (first $secret) "key" (last $secret)))) -}}
{{- end -}}
{{- range $name, $container := .cpuRequestVariables -}}
  {{- $_ := set $env $name (dict "valueFrom" (dict "resourceFieldRef" (dict "containerName" $container "resource" "requests.cpu" "divisor" "1"))) -}}
{{- end -}}
{{- range $variables := list $literals $values.env .env (get $values .service).env -}}
  {{- range $name, $value := $variables -}}
    {{- /* toJson keeps a million from being rendered as 1e+06. */ -}}
    {{- $_ := set $env $name (dict "value" (kindIs "string" $value | ternary $value (toJson $value))) -}}
  {{- end -}}
{{- end -}}
{{- dict "env" $env "secrets" $secrets | toJson -}}
{{- end }}
