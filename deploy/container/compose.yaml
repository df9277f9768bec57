# A farm of two servers on the CPU, and a client with no driver that renders a picture on it:
#
#   docker compose -f deploy/container/compose.yaml run --rm render
name: telecl

services:
  # Makes the farm's authority on first use, and an invite for the name that all servers share.
  invite:
    image: telecl-server:0.2.0-cpu
    build: {context: ../.., dockerfile: deploy/container/Dockerfile, target: server}
    entrypoint: [sh, -c, "touch $$TELECLD_DENY_LIST && telecld invite render --address server:7463 >/run/telecl/invite"]
    environment: {TELECLD_DENY_LIST: /var/lib/telecl/deny-list}
    network_mode: none
    volumes: ["farm:/var/lib/telecl", "invite:/run/telecl"]

  server:
    image: telecl-server:0.2.0-cpu
    pull_policy: never
    environment:
      TELECLD_AUTHORITY: /farm/authority.pem
      TELECLD_DENY_LIST: /farm/deny-list
      TELECLD_METRICS_LISTEN: 0.0.0.0:7464
    volumes: ["farm:/farm:ro", "/var/lib/telecl"]
    deploy: {replicas: 2}
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 75s
    depends_on:
      invite: {condition: service_completed_successfully}

  render:
    image: telecl-demo:0.2.0
    build: {context: ../.., dockerfile: deploy/container/Dockerfile, target: demo}
    environment: {TELECL_DEVICES: "1"}
    command:
      - sh
      - -ec
      - |
        export TELECL_SERVERS="$$(cat /run/telecl/invite)"
        for attempt in $$(seq 30); do telecl devices 2>/dev/null >/tmp/devices && break; sleep 1; done
        cat /tmp/devices
        raytrace picture.png
    volumes: ["invite:/run/telecl:ro", "pictures:/home/artist"]
    depends_on: [server]

volumes:
  farm:
  invite:
  pictures:
