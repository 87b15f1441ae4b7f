# The image for sidecar.yaml. Build the command into this folder first:
#
#   CGO_ENABLED=0 GOOS=linux go build -o deploy/kubernetes/natscout ./cmd/natscout
#
# The image has no root certificates, so mount your servers' CA and give --tlsca.
FROM scratch
COPY natscout /natscout
USER 65532
ENTRYPOINT ["/natscout"]
