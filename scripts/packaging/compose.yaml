# mmgate, going straight to Telegram. Load the image first: see docs/install.md.
#
#   MMGATE_DOMAIN=example.org docker compose up -d
#   docker compose exec mmgate mmgate user link first
name: mmgate

services:
  mmgate:
    image: mmgate:latest
    pull_policy: never # an image of this name in a registry is not ours
    restart: unless-stopped
    # These are read once, when the volume has no config yet.
    environment:
      MMGATE_DOMAIN: ${MMGATE_DOMAIN:-}
      MMGATE_HOST: ${MMGATE_HOST:-}
      MMGATE_SITE: ${MMGATE_SITE:-}
      MMGATE_LISTEN: ${MMGATE_LISTEN:-443}
    # IPv4 alone: unless its network has IPv6, Docker shows all IPv6 clients as one address.
    ports:
      - 0.0.0.0:${MMGATE_LISTEN:-443}:${MMGATE_LISTEN:-443}
    volumes:
      - data:/data
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    sysctls:
      net.ipv4.ip_unprivileged_port_start: 0
    ulimits:
      nofile: 524288
    stop_grace_period: 45s # above drain_timeout, so that usage is saved
    logging:
      driver: local # it rotates

volumes:
  data:
