FROM golang:1.26.12-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -ldflags='-s -w' -o /out/pico ./cmd/pico
RUN mkdir /out/empty

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/pico /usr/local/bin/pico
# A new volume takes its owner from the directory that it is mounted on.
COPY --from=build --chown=65532:65532 /out/empty /var/lib/pico
# Requests and responses wait here for slow clients.
COPY --from=build --chown=65532:65532 /out/empty /tmp
USER 65532:65532
WORKDIR /var/lib/pico
# A container's loopback is out of reach. Whoever runs the image must still
# guard these with PICO_AUTH, or agree to them with PICO_INSECURE_ALLOW_REMOTE.
ENV PICO_LISTEN=0.0.0.0:4437 PICO_KAFKA_LISTEN=0.0.0.0:9092 PICO_ADMIN_LISTEN=0.0.0.0:9090
EXPOSE 4437 9092 9090
HEALTHCHECK --interval=5s --timeout=3s --start-period=1m CMD ["pico", "admin", "ready"]
ENTRYPOINT ["pico"]
CMD ["serve"]
