openapi: 3.0.3
info:
  title: mmgate
  version: "1"
  description: >-
    Served on admin.sock in state_dir with no token, and on admin.listen with one.
    The routes under /v1/users, /v1/health, /v1/stats and /v1/system have telemt's shapes.
    An unknown field or query parameter gets status 400.
    Later releases may add fields to answers.
security:
  - token: []
paths:
  /v1/users:
    get:
      summary: List the users who match, sorted and paged; by default all, by name
      parameters:
        - $ref: "#/components/parameters/Search"
        - $ref: "#/components/parameters/Online"
        - $ref: "#/components/parameters/Names"
        - $ref: "#/components/parameters/Status"
        - $ref: "#/components/parameters/ExpiresWithin"
        - $ref: "#/components/parameters/UsedOverBytes"
        - $ref: "#/components/parameters/UsedOverPercent"
        - $ref: "#/components/parameters/Sort"
        - $ref: "#/components/parameters/Reverse"
        - $ref: "#/components/parameters/Offset"
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Envelope"
      responses:
        "200": {$ref: "#/components/responses/Users"}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Add a user
      parameters: [{$ref: "#/components/parameters/IfMatch"}, {$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Settings"
                - type: object
                  required: [username]
                  properties:
                    username: {type: string, minLength: 1, description: Any text of up to 256 bytes}
      responses:
        "201": {$ref: "#/components/responses/Credentials"}
        default: {$ref: "#/components/responses/Error"}
  /v1/users/{name}:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      summary: Show a user
      responses:
        "200": {$ref: "#/components/responses/User"}
        default: {$ref: "#/components/responses/Error"}
    patch:
      summary: Change or renew a user, all at once or not at all
      parameters: [{$ref: "#/components/parameters/IfMatch"}, {$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Change"}
      responses:
        "200": {$ref: "#/components/responses/User"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      summary: Remove a user and cut their connections; their history stays
      parameters: [{$ref: "#/components/parameters/IfMatch"}, {$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200":
          description: Removed
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data:
                    type: object
                    required: [username, in_runtime]
                    properties:
                      username: {type: string}
                      in_runtime: {type: boolean}
        default: {$ref: "#/components/responses/Error"}
  /v1/users/{name}/rotate-secret:
    parameters: [{$ref: "#/components/parameters/Name"}, {$ref: "#/components/parameters/IfMatch"}, {$ref: "#/components/parameters/IdempotencyKey"}]
    post:
      summary: Give a user a new secret, and cut their connections
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                secret: {$ref: "#/components/schemas/Secret"}
      responses:
        "200": {$ref: "#/components/responses/Credentials"}
        default: {$ref: "#/components/responses/Error"}
  /v1/users/{name}/enable:
    parameters: [{$ref: "#/components/parameters/Name"}, {$ref: "#/components/parameters/IfMatch"}, {$ref: "#/components/parameters/IdempotencyKey"}]
    post:
      summary: Let a user in again
      responses:
        "200": {$ref: "#/components/responses/User"}
        default: {$ref: "#/components/responses/Error"}
  /v1/users/{name}/disable:
    parameters: [{$ref: "#/components/parameters/Name"}, {$ref: "#/components/parameters/IfMatch"}, {$ref: "#/components/parameters/IdempotencyKey"}]
    post:
      summary: Keep a user out, and cut their connections
      responses:
        "200": {$ref: "#/components/responses/User"}
        default: {$ref: "#/components/responses/Error"}
  /v1/users/{name}/reset-quota:
    parameters: [{$ref: "#/components/parameters/Name"}, {$ref: "#/components/parameters/IfMatch"}, {$ref: "#/components/parameters/IdempotencyKey"}]
    post:
      summary: Start a user's quota afresh; totals and history stay
      responses:
        "200":
          description: Reset
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data:
                    type: object
                    required: [username, used_bytes, last_reset_epoch_secs]
                    properties:
                      username: {type: string}
                      used_bytes: {$ref: "#/components/schemas/Count"}
                      last_reset_epoch_secs: {$ref: "#/components/schemas/Count"}
        default: {$ref: "#/components/responses/Error"}
  /v1/users/{name}/links:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      summary: List a user's links to this gateway, and then to each other edge of its fleet
      responses:
        "200":
          description: Links by edge
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data:
                    type: array
                    items:
                      type: object
                      required: [edge, alive, host_guessed, links]
                      properties:
                        edge: {type: string, description: Empty outside a fleet}
                        alive: {type: boolean}
                        host_guessed: {type: boolean, description: The edge has no mtproto.public_host}
                        host_learnt: {type: boolean, description: The host was learnt by STUN}
                        links: {$ref: "#/components/schemas/Links"}
                        page_url: {type: string, description: "As in a user, and the same for each edge"}
        default: {$ref: "#/components/responses/Error"}
  /v1/users/{name}/refusals:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      summary: List a user's latest refusals and cuts in this process, newest first
      responses:
        "200":
          description: Refusals
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Refusal"}}
        default: {$ref: "#/components/responses/Error"}
  /v1/users/{name}/why:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      summary: Show a user, the gateway's problems that they would notice, their refusals, and how many networks use their secret
      responses:
        "200":
          description: All that may keep the user out
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data:
                    type: object
                    required: [user, problems, refusals, networks]
                    properties:
                      user: {$ref: "#/components/schemas/User"}
                      problems: {$ref: "#/components/schemas/Problems"}
                      refusals: {type: array, items: {$ref: "#/components/schemas/Refusal"}}
                      web_sessions: {type: integer, description: "Open sessions of the WEB proxy at this gateway; left out if there are none"}
                      blocks: {type: array, items: {$ref: "#/components/schemas/Block"}, description: "In the networks that the user has come from"}
                      networks:
                        type: object
                        nullable: true
                        description: Distinct IPv4 /24s and IPv6 /48s that used the present secret; null, with a warning, if they cannot be read
                        required: [last_day, last_week, max]
                        properties:
                          last_day: {$ref: "#/components/schemas/Count"}
                          last_week: {$ref: "#/components/schemas/Count"}
                          max: {type: integer, description: Where each count stops}
        default: {$ref: "#/components/responses/Error"}
  /v1/users/{name}/kick:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      summary: Cut a user's connections at every edge, and change nothing else
      responses:
        "200":
          description: Cut
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data:
                    type: object
                    required: [username, connections]
                    properties:
                      username: {type: string}
                      connections: {type: integer, description: How many were open}
        default: {$ref: "#/components/responses/Error"}
  /v1/selection:
    get:
      summary: List the users who match, in short rows with no secrets
      parameters:
        - $ref: "#/components/parameters/Search"
        - $ref: "#/components/parameters/Online"
        - $ref: "#/components/parameters/Names"
        - $ref: "#/components/parameters/Status"
        - $ref: "#/components/parameters/ExpiresWithin"
        - $ref: "#/components/parameters/UsedOverBytes"
        - $ref: "#/components/parameters/UsedOverPercent"
        - $ref: "#/components/parameters/Sort"
        - $ref: "#/components/parameters/Reverse"
        - $ref: "#/components/parameters/Offset"
        - $ref: "#/components/parameters/Limit"
      responses:
        "200":
          description: One page; a field that is 0, null or empty is left out
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  total: {$ref: "#/components/schemas/Total"}
                  data:
                    type: array
                    items:
                      type: object
                      required: [username, status]
                      properties:
                        username: {type: string}
                        status: {$ref: "#/components/schemas/UserStatus"}
                        current_connections: {$ref: "#/components/schemas/Count"}
                        max_tcp_conns: {$ref: "#/components/schemas/Count"}
                        active_unique_ips: {$ref: "#/components/schemas/Count"}
                        max_unique_ips: {$ref: "#/components/schemas/Count"}
                        used_bytes: {$ref: "#/components/schemas/Count"}
                        data_quota_bytes: {$ref: "#/components/schemas/Count"}
                        expiration_rfc3339: {type: string, format: date-time}
                        note: {type: string}
        default: {$ref: "#/components/responses/Error"}
    patch:
      summary: Change or renew the users who match
      description: >-
        It takes no secret. It skips users whom a file owns, unless it only resets quotas.
        With extend_secs it skips users who never expire.
      parameters:
        - $ref: "#/components/parameters/Search"
        - $ref: "#/components/parameters/Online"
        - $ref: "#/components/parameters/Names"
        - $ref: "#/components/parameters/Status"
        - $ref: "#/components/parameters/ExpiresWithin"
        - $ref: "#/components/parameters/UsedOverBytes"
        - $ref: "#/components/parameters/UsedOverPercent"
        - $ref: "#/components/parameters/All"
        - $ref: "#/components/parameters/DryRun"
        - $ref: "#/components/parameters/IfMatch"
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Change"}
      responses:
        "200": {$ref: "#/components/responses/Selected"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      summary: Remove the users who match, except those whom a file owns
      parameters:
        - $ref: "#/components/parameters/Search"
        - $ref: "#/components/parameters/Online"
        - $ref: "#/components/parameters/Names"
        - $ref: "#/components/parameters/Status"
        - $ref: "#/components/parameters/ExpiresWithin"
        - $ref: "#/components/parameters/UsedOverBytes"
        - $ref: "#/components/parameters/UsedOverPercent"
        - $ref: "#/components/parameters/All"
        - $ref: "#/components/parameters/DryRun"
        - $ref: "#/components/parameters/IfMatch"
        - $ref: "#/components/parameters/IdempotencyKey"
      responses:
        "200": {$ref: "#/components/responses/Selected"}
        default: {$ref: "#/components/responses/Error"}
  /v1/export:
    get:
      summary: Export every user, with secrets, as a file that /v1/import reads
      parameters:
        - {name: format, in: query, schema: {type: string, enum: [csv, json], default: csv}}
      responses:
        "200":
          description: The file, with no envelope
          content:
            text/csv: {}
            application/json: {}
        default: {$ref: "#/components/responses/Error"}
  /v1/import:
    post:
      summary: Add the users of a CSV or JSON file, or none if one is refused
      parameters:
        - $ref: "#/components/parameters/IfMatch"
        - $ref: "#/components/parameters/IdempotencyKey"
        - {name: overwrite, in: query, description: Change users who exist, schema: {type: boolean}}
        - {name: dates, in: query, description: How to read 01/02/2030, schema: {type: string, enum: [dmy, mdy]}}
        - {name: encoding, in: query, description: For a file that is not Unicode, schema: {type: string, example: windows-1251}}
        - {name: dry_run, in: query, description: "Check and count, and change nothing", schema: {type: boolean}}
        - {name: column, in: query, description: "HEADING=FIELD: read a column as that field", schema: {$ref: "#/components/schemas/Strings"}}
        - {name: skip_column, in: query, description: Leave out the column with this heading, schema: {$ref: "#/components/schemas/Strings"}}
        - {name: preview, in: query, description: List the first changes, schema: {type: boolean}}
        - name: skip_unknown
          in: query
          description: Leave out every column that is not understood, unless it holds secrets
          schema: {type: boolean}
      requestBody:
        required: true
        content:
          "*/*": {}
      responses:
        "200":
          description: Imported
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data:
                    type: object
                    required: [added, updated, unchanged]
                    properties:
                      added: {$ref: "#/components/schemas/Count"}
                      updated: {$ref: "#/components/schemas/Count"}
                      unchanged: {$ref: "#/components/schemas/Count"}
                      new_secrets: {type: integer, description: Added users who got a random secret}
                      dry_run: {type: boolean, description: Only when true}
                      changes:
                        description: With preview, up to 100 changed users and 100 added ones, without their links
                        type: array
                        items:
                          type: object
                          required: [after, secret_changed]
                          properties:
                            before: {$ref: "#/components/schemas/User"}
                            after: {$ref: "#/components/schemas/User"}
                            secret_changed: {type: boolean}
        default: {$ref: "#/components/responses/Error"}
  /v1/usage:
    get:
      summary: Sum the history of traffic, earlier days first and then the largest first
      parameters:
        - {name: from, in: query, description: The first day (UTC), schema: {type: string, format: date}}
        - {name: to, in: query, description: The last day (UTC), schema: {type: string, format: date}}
        - {name: user, in: query, schema: {type: string}}
        - name: by
          in: query
          explode: false
          schema: {type: array, items: {type: string, enum: [day, user, worker]}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000000}}
        - {name: fleet, in: query, description: Sum over all edges, schema: {type: boolean}}
        - {name: idle, in: query, description: "With by=user alone: also list users who had no traffic", schema: {type: boolean}}
      responses:
        "200":
          description: A row for each group
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data:
                    type: array
                    items:
                      type: object
                      required: [octets_up, octets_down, total_octets, total_connections]
                      properties:
                        day: {type: string, format: date}
                        username: {type: string}
                        worker: {type: string}
                        octets_up: {$ref: "#/components/schemas/Count"}
                        octets_down: {$ref: "#/components/schemas/Count"}
                        total_octets: {$ref: "#/components/schemas/Count"}
                        total_connections: {$ref: "#/components/schemas/Count"}
        default: {$ref: "#/components/responses/Error"}
  /v1/backends:
    get:
      summary: List the backends of all pools
      responses:
        "200": {$ref: "#/components/responses/Backends"}
        default: {$ref: "#/components/responses/Error"}
  /v1/backends/{backend}/drain:
    parameters: [{$ref: "#/components/parameters/Backend"}, {$ref: "#/components/parameters/Pool"}]
    post:
      summary: Send a backend no new clients
      responses:
        "200": {$ref: "#/components/responses/Backends"}
        default: {$ref: "#/components/responses/Error"}
  /v1/backends/{backend}/resume:
    parameters: [{$ref: "#/components/parameters/Backend"}, {$ref: "#/components/parameters/Pool"}]
    post:
      summary: Send a drained backend clients again
      responses:
        "200": {$ref: "#/components/responses/Backends"}
        default: {$ref: "#/components/responses/Error"}
  /v1/live:
    get:
      summary: Read the gauges and counters that mmgate top shows
      responses:
        "200":
          description: One reading
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data: {$ref: "#/components/schemas/Live"}
        default: {$ref: "#/components/responses/Error"}
  /v1/audit:
    get:
      summary: Read the audit trail of changes to users, newest first
      parameters:
        - {name: user, in: query, schema: {type: string}, description: "Only this user's entries, and the summaries that include them"}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 50}}
        - {name: before, in: query, schema: {type: integer, minimum: 1}, description: The value of next in the page before}
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data:
                    type: object
                    required: [entries]
                    properties:
                      entries: {type: array, items: {$ref: "#/components/schemas/AuditEntry"}}
                      next: {type: integer, description: Left out on the last page}
        default: {$ref: "#/components/responses/Error"}

  /v1/blocks:
    get:
      summary: List the client networks whose connections stall
      responses:
        "200":
          description: Alarms, then hints, then the blocks that ended in the last day
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data:
                    type: object
                    required: [blocks, customers, networks]
                    properties:
                      blocks: {type: array, items: {$ref: "#/components/schemas/Block"}}
                      customers: {type: integer, description: Those who connected or tried to in the last 90 seconds}
                      networks: {type: integer, description: How many networks they are in}
        default: {$ref: "#/components/responses/Error"}

  /v1/fleet:
    get:
      summary: List the fleet's edges, and this edge's clashes of names
      responses:
        "200":
          description: The fleet
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data:
                    type: object
                    required: [edges, clashes]
                    properties:
                      edges: {type: array, items: {$ref: "#/components/schemas/Edge"}}
                      clashes:
                        type: array
                        items:
                          type: object
                          required: [username, detail]
                          properties:
                            username: {type: string}
                            detail: {type: string}
        default: {$ref: "#/components/responses/Error"}
  /v1/status:
    get:
      summary: Show the gateway as mmgate status does
      responses:
        "200":
          description: The gateway
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data: {$ref: "#/components/schemas/Status"}
        default: {$ref: "#/components/responses/Error"}
  /v1/health:
    get:
      summary: Answer while the process lives; problems and warnings name what is wrong
      responses:
        "200":
          description: Alive
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data:
                    type: object
                    required: [status, read_only, serving, problems]
                    properties:
                      status: {type: string, enum: [ok]}
                      read_only: {type: boolean}
                      serving: {type: boolean, description: As ready in /v1/health/ready}
                      problems: {$ref: "#/components/schemas/Problems"}
        default: {$ref: "#/components/responses/Error"}
  /v1/health/ready:
    get:
      summary: Say whether clients are accepted and have somewhere to go
      responses:
        "200": {$ref: "#/components/responses/Readiness"}
        "503": {$ref: "#/components/responses/Readiness"}
        default: {$ref: "#/components/responses/Error"}
  /v1/system/info:
    get:
      summary: Show the release and the uptime
      responses:
        "200":
          description: The process
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data:
                    type: object
                    required: [version, target_os, target_arch, process_started_at_epoch_secs, uptime_seconds, config_reload_count]
                    properties:
                      version: {type: string}
                      target_os: {type: string}
                      target_arch: {type: string}
                      process_started_at_epoch_secs: {$ref: "#/components/schemas/Count"}
                      uptime_seconds: {type: number}
                      config_reload_count: {$ref: "#/components/schemas/Count"}
        default: {$ref: "#/components/responses/Error"}
  /v1/stats/summary:
    get:
      summary: Count the MTProto listeners' clients
      responses:
        "200":
          description: Counters since the process started
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data: {$ref: "#/components/schemas/Summary"}
        default: {$ref: "#/components/responses/Error"}
  /v1/stats/users:
    get:
      summary: The same as GET /v1/users
      parameters:
        - $ref: "#/components/parameters/Search"
        - $ref: "#/components/parameters/Online"
        - $ref: "#/components/parameters/Names"
        - $ref: "#/components/parameters/Status"
        - $ref: "#/components/parameters/ExpiresWithin"
        - $ref: "#/components/parameters/UsedOverBytes"
        - $ref: "#/components/parameters/UsedOverPercent"
        - $ref: "#/components/parameters/Sort"
        - $ref: "#/components/parameters/Reverse"
        - $ref: "#/components/parameters/Offset"
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Envelope"
      responses:
        "200": {$ref: "#/components/responses/Users"}
        default: {$ref: "#/components/responses/Error"}
  /v1/stats/users/active-ips:
    get:
      summary: List the addresses of the users who are online
      responses:
        "200":
          description: Addresses by user
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data:
                    type: array
                    items:
                      type: object
                      required: [username, active_ips]
                      properties:
                        username: {type: string}
                        active_ips: {$ref: "#/components/schemas/Strings"}
        default: {$ref: "#/components/responses/Error"}
  /v1/stats/users/quota:
    get:
      summary: List the users who have a quota
      responses:
        "200":
          description: Quotas
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Success"}]
                properties:
                  data:
                    type: object
                    required: [users]
                    properties:
                      users:
                        type: array
                        items:
                          type: object
                          required: [username, data_quota_bytes, used_bytes, last_reset_epoch_secs]
                          properties:
                            username: {type: string}
                            data_quota_bytes: {$ref: "#/components/schemas/Count"}
                            used_bytes: {$ref: "#/components/schemas/Count"}
                            last_reset_epoch_secs: {$ref: "#/components/schemas/Count"}
        default: {$ref: "#/components/responses/Error"}
  /v1/openapi.yaml:
    get:
      summary: This description
      responses:
        "200":
          description: OpenAPI 3.0
          content:
            application/yaml: {}
        default: {$ref: "#/components/responses/Error"}
  /metrics:
    get:
      summary: Prometheus metrics
      responses:
        "200":
          description: The text format
          content:
            text/plain: {}
        default: {$ref: "#/components/responses/Error"}

  # These are for telemt's bots and panels. A field that has no true value here is left out.
  /v1/runtime/gates:
    get:
      summary: Say whether clients are accepted, and whether the ad tag is carried
      responses:
        "200": {$ref: "#/components/responses/TelemtGates"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runtime/initialization:
    get:
      summary: Say when the gateway started, and how the links to middle proxies came up
      responses:
        "200": {$ref: "#/components/responses/TelemtInitialization"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runtime/connections/summary:
    get:
      summary: Count users' connections in this process, and rank the first 10 users
      responses:
        "200": {$ref: "#/components/responses/TelemtConnections"}
        default: {$ref: "#/components/responses/Error"}
  /v1/stats/upstreams:
    get:
      summary: List the ways out, and then the backends
      responses:
        "200": {$ref: "#/components/responses/TelemtUpstreams"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runtime/upstream_quality:
    get:
      summary: The same as GET /v1/stats/upstreams
      responses:
        "200": {$ref: "#/components/responses/TelemtUpstreams"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runtime/upstream-quality:
    get:
      summary: The same as GET /v1/runtime/upstream_quality
      responses:
        "200": {$ref: "#/components/responses/TelemtUpstreams"}
        default: {$ref: "#/components/responses/Error"}
  /v1/stats/dcs:
    get:
      summary: Count the links to middle proxies by DC
      responses:
        "200": {$ref: "#/components/responses/TelemtDCs"}
        default: {$ref: "#/components/responses/Error"}
  /v1/stats/me-writers:
    get:
      summary: Count all links to middle proxies
      responses:
        "200": {$ref: "#/components/responses/TelemtWriters"}
        default: {$ref: "#/components/responses/Error"}
  /v1/stats/minimal/all:
    get:
      summary: Give both counts of links
      responses:
        "200": {$ref: "#/components/responses/TelemtMinimal"}
        default: {$ref: "#/components/responses/Error"}
  /v1/stats/zero/all:
    get:
      summary: Give GET /v1/stats/summary as core
      responses:
        "200": {$ref: "#/components/responses/TelemtCounters"}
        default: {$ref: "#/components/responses/Error"}
  /v1/limits/effective:
    get:
      summary: Give the first MTProto listener's timeouts
      responses:
        "200": {$ref: "#/components/responses/TelemtLimits"}
        default: {$ref: "#/components/responses/Error"}
  /v1/security/posture:
    get:
      summary: Describe the API and the log
      responses:
        "200": {$ref: "#/components/responses/TelemtPosture"}
        default: {$ref: "#/components/responses/Error"}
  /v1/security/whitelist:
    get:
      summary: Say that the API has no list of addresses
      responses:
        "200": {$ref: "#/components/responses/TelemtWhitelist"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runtime/me_pool_state:
    get:
      summary: Say that telemt's data is unavailable
      responses:
        "200": {$ref: "#/components/responses/TelemtUnavailable"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runtime/me-pool-state:
    get:
      summary: The same as GET /v1/runtime/me_pool_state
      responses:
        "200": {$ref: "#/components/responses/TelemtUnavailable"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runtime/me_quality:
    get:
      summary: Say that telemt's data is unavailable
      responses:
        "200": {$ref: "#/components/responses/TelemtUnavailable"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runtime/me-quality:
    get:
      summary: The same as GET /v1/runtime/me_quality
      responses:
        "200": {$ref: "#/components/responses/TelemtUnavailable"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runtime/me-selftest:
    get:
      summary: Say that telemt's data is unavailable
      responses:
        "200": {$ref: "#/components/responses/TelemtUnavailable"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runtime/nat_stun:
    get:
      summary: Say that telemt's data is unavailable
      responses:
        "200": {$ref: "#/components/responses/TelemtUnavailable"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runtime/nat-stun:
    get:
      summary: The same as GET /v1/runtime/nat_stun
      responses:
        "200": {$ref: "#/components/responses/TelemtUnavailable"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runtime/tls-fingerprints:
    get:
      summary: Say that telemt's data is unavailable
      parameters: [{name: limit, in: query, schema: {type: integer}}]
      responses:
        "200": {$ref: "#/components/responses/TelemtUnavailable"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runtime/events/recent:
    get:
      summary: List the audit trail's latest entries, the oldest first
      parameters: [{name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 50}}]
      responses:
        "200": {$ref: "#/components/responses/TelemtEvents"}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: admin.token; the word Bearer may be left out}
  parameters:
    Name: {name: name, in: path, required: true, description: Percent-encoded, schema: {type: string}}
    Backend: {name: backend, in: path, required: true, description: Its addr or its entry, schema: {type: string}}
    Pool: {name: pool, in: query, description: Without it every pool that has the backend, schema: {type: string}}
    IfMatch: {name: If-Match, in: header, description: A revision that must still hold, schema: {type: string}}
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: Makes a retry of the same request change nothing more. With another request it gets status 422.
      schema: {type: string, minLength: 1, maxLength: 255}
    Search: {name: search, in: query, description: "Part of the name or the note, in any case", schema: {type: string, minLength: 1}}
    Online: {name: online, in: query, description: Has a connection, schema: {type: boolean, enum: [true]}}
    Status: {name: status, in: query, explode: false, description: Any of these, schema: {type: array, items: {$ref: "#/components/schemas/UserStatus"}}}
    Names: {name: name, in: query, description: Has one of these names, schema: {type: array, items: {type: string}}}
    ExpiresWithin:
      {name: expires_within_secs, in: query, description: "Has yet to expire, and will within this time", schema: {type: integer, minimum: 1}}
    UsedOverBytes: {name: used_over_bytes, in: query, description: used_bytes is more than this, schema: {$ref: "#/components/schemas/Count"}}
    UsedOverPercent:
      {name: used_over_percent, in: query, description: used_bytes is more than this share of a quota, schema: {type: number, minimum: 0, maximum: 100}}
    Sort:
      name: sort
      in: query
      description: The earliest expiry comes first, and so do the most bytes used and the most connections. Ties go by name.
      schema: {type: string, enum: [name, expires, used, connections], default: name}
    Reverse: {name: reverse, in: query, schema: {type: boolean}}
    Offset: {name: offset, in: query, schema: {type: integer, minimum: 0}}
    Limit: {name: limit, in: query, schema: {type: integer, minimum: 1}}
    Envelope: {name: envelope, in: query, description: With false the answer is the array alone, schema: {type: boolean, default: true}}
    All: {name: all, in: query, description: "Every user, in place of a filter; one of the two is needed", schema: {type: boolean}}
    DryRun: {name: dry_run, in: query, description: "Count, and change nothing", schema: {type: boolean}}
  responses:
    TelemtGates:
      description: In telemt's shape
      content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Success"}], properties: {data: {$ref: "#/components/schemas/TelemtGates"}}}}}
    TelemtInitialization:
      description: In telemt's shape
      content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Success"}], properties: {data: {$ref: "#/components/schemas/TelemtInitialization"}}}}}
    TelemtConnections:
      description: In telemt's shape
      content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Success"}], properties: {data: {$ref: "#/components/schemas/TelemtConnections"}}}}}
    TelemtUpstreams:
      description: In telemt's shape
      content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Success"}], properties: {data: {$ref: "#/components/schemas/TelemtUpstreams"}}}}}
    TelemtDCs:
      description: In telemt's shape
      content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Success"}], properties: {data: {$ref: "#/components/schemas/TelemtDCs"}}}}}
    TelemtWriters:
      description: In telemt's shape
      content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Success"}], properties: {data: {$ref: "#/components/schemas/TelemtWriters"}}}}}
    TelemtMinimal:
      description: In telemt's shape
      content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Success"}], properties: {data: {$ref: "#/components/schemas/TelemtMinimal"}}}}}
    TelemtCounters:
      description: In telemt's shape
      content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Success"}], properties: {data: {$ref: "#/components/schemas/TelemtCounters"}}}}}
    TelemtLimits:
      description: In telemt's shape
      content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Success"}], properties: {data: {$ref: "#/components/schemas/TelemtLimits"}}}}}
    TelemtPosture:
      description: In telemt's shape
      content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Success"}], properties: {data: {$ref: "#/components/schemas/TelemtPosture"}}}}}
    TelemtWhitelist:
      description: In telemt's shape
      content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Success"}], properties: {data: {$ref: "#/components/schemas/TelemtWhitelist"}}}}}
    TelemtEvents:
      description: In telemt's shape
      content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Success"}], properties: {data: {$ref: "#/components/schemas/TelemtEvents"}}}}}
    TelemtUnavailable:
      description: In telemt's shape
      content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Success"}], properties: {data: {$ref: "#/components/schemas/TelemtUnavailable"}}}}}
    Selected:
      description: How many users were covered, or in a dry run would be
      content:
        application/json:
          schema:
            allOf: [{$ref: "#/components/schemas/Success"}]
            properties:
              data:
                type: object
                required: [count, skipped_file_owned, skipped_never_expire, dry_run]
                properties:
                  count: {$ref: "#/components/schemas/Count"}
                  skipped_file_owned: {$ref: "#/components/schemas/Count"}
                  skipped_never_expire: {$ref: "#/components/schemas/Count"}
                  dry_run: {type: boolean}
    Error:
      description: Refused
      content:
        application/json:
          schema:
            type: object
            required: [ok, error, request_id]
            properties:
              ok: {type: boolean, enum: [false]}
              request_id: {$ref: "#/components/schemas/Count"}
              error:
                type: object
                required: [code, message]
                properties:
                  message: {type: string}
                  code:
                    type: string
                    enum: [bad_request, unauthorized, not_found, no_fleet, method_not_allowed, user_exists, revision_conflict,
                      file_owned, payload_too_large, idempotency_key_reused, internal_error, store_failing, fleet_unavailable]
    User:
      description: The user
      content:
        application/json:
          schema:
            allOf: [{$ref: "#/components/schemas/Success"}]
            properties:
              data: {$ref: "#/components/schemas/User"}
    Users:
      description: The users
      content:
        application/json:
          schema:
            allOf: [{$ref: "#/components/schemas/Success"}]
            properties:
              data: {type: array, items: {$ref: "#/components/schemas/User"}}
              total: {$ref: "#/components/schemas/Total"}
    Credentials:
      description: The user and their secret
      content:
        application/json:
          schema:
            allOf: [{$ref: "#/components/schemas/Success"}]
            properties:
              data:
                type: object
                required: [user, secret]
                properties:
                  user: {$ref: "#/components/schemas/User"}
                  secret: {type: string, pattern: "^[0-9a-f]{32}$"}
    Backends:
      description: The backends concerned
      content:
        application/json:
          schema:
            allOf: [{$ref: "#/components/schemas/Success"}]
            properties:
              data: {type: array, items: {$ref: "#/components/schemas/Backend"}}
    Readiness:
      description: Ready with status 200, not ready with 503
      content:
        application/json:
          schema:
            allOf: [{$ref: "#/components/schemas/Success"}]
            properties:
              data:
                type: object
                required: [ready, status, admission_open, healthy_upstreams, total_upstreams]
                properties:
                  ready: {type: boolean}
                  status: {type: string, enum: [ready, not_ready]}
                  reason: {type: string, enum: [admission_closed, no_healthy_upstreams]}
                  admission_open: {type: boolean}
                  healthy_upstreams: {$ref: "#/components/schemas/Count"}
                  total_upstreams: {$ref: "#/components/schemas/Count"}
  schemas:
    Success:
      type: object
      required: [ok, data, revision]
      properties:
        ok: {type: boolean, enum: [true]}
        revision: {type: string, description: Changes with any user's settings}
        warnings: {$ref: "#/components/schemas/Strings"}
    Count: {type: integer, format: int64, minimum: 0}
    Limit: {type: integer, format: int64, minimum: 0, nullable: true, description: null is no limit}
    Strings: {type: array, items: {type: string}}
    Secret:
      type: string
      nullable: true
      description: 32 hex digits, or the dd or ee secret of a link. Without it a new secret is random.
    Settings:
      type: object
      description: A setting that is left out stays as it is, and null clears it. A user that was read may be sent back whole.
      properties:
        secret: {$ref: "#/components/schemas/Secret"}
        enabled: {type: boolean, nullable: true}
        max_tcp_conns: {type: integer, minimum: 0, nullable: true, description: 0 is no limit}
        max_unique_ips: {type: integer, minimum: 0, nullable: true, description: 0 is no limit}
        data_quota_bytes: {type: integer, format: int64, minimum: 0, nullable: true, description: Both directions together; 0 allows nothing}
        quota_period: {type: string, nullable: true, enum: [never, daily, monthly, null]}
        expiration_rfc3339: {type: string, format: date-time, nullable: true}
        rate_limit_up_bps: {type: integer, format: int64, minimum: 0, nullable: true, description: Bits a second; 0 is no limit}
        rate_limit_down_bps: {type: integer, format: int64, minimum: 0, nullable: true, description: Bits a second; 0 is no limit}
        user_ad_tag: {type: string, nullable: true, pattern: "^([0-9a-fA-F]{32})?$"}
        note: {type: string, nullable: true, description: Any text of up to 1024 bytes}
        domain:
          type: string
          nullable: true
          description: The host name in the user's FakeTLS link, or auto for one below the gateway's wildcard. With a wildcard, auto is a new user's default.
    Change:
      allOf:
        - $ref: "#/components/schemas/Settings"
        - type: object
          properties:
            extend_secs:
              type: integer
              minimum: 0
              description: Moves the expiry later, counting from now if it has passed or there is none
            reset_quota: {type: boolean, description: Starts the quota afresh}
    Total: {type: integer, description: "How many users match, on all pages"}
    UserStatus: {type: string, enum: [ok, disabled, expired, quota]}
    Refusal:
      type: object
      required: [time, reason, explanation, detail, client, count]
      properties:
        time: {type: string, format: date-time}
        reason: {type: string, description: As in mmgate_refused_total}
        explanation: {type: string}
        detail: {type: string}
        client: {type: string}
        count: {$ref: "#/components/schemas/Count"}
    Problems:
      type: array
      description: What is wrong now, outages first
      items:
        type: object
        required: [kind, outage, affects_users, message, fix]
        properties:
          kind: {type: string, description: "draining, pool_down, backend_down, egress_down, dc_unreachable, blocked, tag_off, address_unknown, certificate, clash, clock, store, user_file, fleet, webhook or webhook_lost"}
          outage: {type: boolean, description: Some clients cannot be served}
          affects_users: {type: boolean, description: A Telegram customer may notice it}
          message: {type: string}
          fix: {type: string}
    Status:
      type: object
      required: [serving, problems, version, pid, started, listeners, connections, users, users_online, pools, tag, egress, store_ok,
        fleet, address, certificates, clock_ahead_secs]
      properties:
        serving: {type: boolean, description: Clients are accepted and have somewhere to go}
        problems: {$ref: "#/components/schemas/Problems"}
        version: {type: string}
        pid: {type: integer}
        started: {type: string, format: date-time}
        listeners:
          type: array
          items:
            type: object
            required: [addr, protocol, connections]
            properties:
              addr: {type: string}
              protocol: {type: string}
              connections: {$ref: "#/components/schemas/Count"}
        connections: {$ref: "#/components/schemas/Count"}
        users: {$ref: "#/components/schemas/Count"}
        users_online: {$ref: "#/components/schemas/Count"}
        pools:
          type: array
          items:
            type: object
            required: [name, up, down, drained]
            properties:
              name: {type: string}
              up: {$ref: "#/components/schemas/Count"}
              down: {$ref: "#/components/schemas/Count"}
              drained: {$ref: "#/components/schemas/Count"}
        tag:
          type: object
          required: [state]
          properties:
            state: {type: string, enum: [unused, starting, "on", "off"]}
            cause: {type: string, description: "Why it is off, as the metrics label it"}
            error: {type: string}
            dcs: {type: array, items: {type: integer}, description: "Where it is off, if that is not everywhere"}
        egress:
          type: array
          description: The ways out to Telegram, in order
          items:
            type: object
            required: [name, state, dcs_up, dcs_down, dcs_in_use, tag]
            properties:
              name: {type: string}
              state: {type: string, enum: [unknown, up, partial, down], description: "A single way is not probed, and stays unknown"}
              error: {type: string}
              dcs_up: {type: array, items: {type: integer}}
              dcs_down: {type: array, items: {type: integer}}
              dcs_in_use: {type: array, items: {type: integer}, description: Whose new clients take this way}
              tag: {type: string, enum: [unused, "on", "off"]}
              tag_error: {type: string}
        webhooks:
          type: array
          items:
            type: object
            required: [name, queued, delivered, lost, last_lost]
            properties:
              name: {type: string, description: Its place in the config and its host}
              queued: {type: integer}
              delivered: {type: integer}
              lost: {type: integer}
              last_lost: {type: string, format: date-time, nullable: true}
              error: {type: string, description: Why the latest attempt failed}
        certificates:
          type: array
          items:
            type: object
            required: [id, names, expires]
            properties:
              id: {type: string, description: "Its file, if it has one"}
              names: {type: array, items: {type: string}}
              expires: {type: string, format: date-time, nullable: true, description: Null until it has been obtained}
        store_ok: {type: boolean}
        fleet:
          type: object
          nullable: true
          required: [edge, gateways_alive]
          properties:
            edge: {type: string}
            gateways_alive: {$ref: "#/components/schemas/Count"}
            error: {type: string, description: Why Redis cannot be reached}
        address:
          type: object
          nullable: true
          description: What links name; null if no listener serves MTProto
          required: [host, port, source]
          properties:
            host: {type: string}
            port: {type: integer}
            source: {type: string, enum: [configured, interface, learnt, unknown]}
            error: {type: string}
        clock_ahead_secs: {type: integer, description: How far this host is ahead of the time that clients agree on; 0 unless several agree on another}
    User:
      type: object
      required: [username, enabled, user_ad_tag, max_tcp_conns, max_unique_ips, expiration_rfc3339, data_quota_bytes, quota_period,
        rate_limit_up_bps, rate_limit_down_bps, note, domain, in_runtime, status, source, current_connections, active_unique_ips,
        active_unique_ips_list, recent_unique_ips, recent_unique_ips_list, total_octets, octets_up, octets_down,
        total_connections, used_bytes, last_reset_epoch_secs, links]
      properties:
        username: {type: string}
        enabled: {type: boolean}
        user_ad_tag: {type: string, nullable: true}
        max_tcp_conns: {$ref: "#/components/schemas/Limit"}
        max_unique_ips: {$ref: "#/components/schemas/Limit"}
        expiration_rfc3339: {type: string, format: date-time, nullable: true}
        data_quota_bytes: {$ref: "#/components/schemas/Limit"}
        quota_period: {type: string, enum: [never, daily, monthly]}
        rate_limit_up_bps: {$ref: "#/components/schemas/Limit"}
        rate_limit_down_bps: {$ref: "#/components/schemas/Limit"}
        note: {type: string}
        domain: {type: string, nullable: true, description: "The user's own, or null for the gateway's"}
        in_runtime: {type: boolean}
        status: {$ref: "#/components/schemas/UserStatus"}
        source: {type: string, description: "store, fleet, or the path of the file that owns the user"}
        current_connections: {$ref: "#/components/schemas/Count"}
        active_unique_ips: {$ref: "#/components/schemas/Count"}
        active_unique_ips_list: {$ref: "#/components/schemas/Strings"}
        recent_unique_ips: {type: integer, description: The same as active_unique_ips}
        recent_unique_ips_list: {$ref: "#/components/schemas/Strings"}
        total_octets: {$ref: "#/components/schemas/Count"}
        octets_up: {$ref: "#/components/schemas/Count"}
        octets_down: {$ref: "#/components/schemas/Count"}
        total_connections: {$ref: "#/components/schemas/Count"}
        used_bytes: {type: integer, format: int64, description: What counts against the quota}
        last_reset_epoch_secs: {type: integer, format: int64, description: 0 if the quota has never started afresh}
        links: {$ref: "#/components/schemas/Links"}
        page_url: {type: string, description: "The customer's page; left out unless that is on. It is as good as the secret."}
    Summary:
      type: object
      required: [uptime_seconds, configured_users, connections_total, connections_bad_total, handshake_timeouts_total]
      properties:
        uptime_seconds: {type: number}
        configured_users: {$ref: "#/components/schemas/Count"}
        connections_total: {$ref: "#/components/schemas/Count"}
        connections_bad_total: {$ref: "#/components/schemas/Count"}
        handshake_timeouts_total: {$ref: "#/components/schemas/Count"}
        connections_bad_by_class:
          type: array
          items:
            type: object
            properties:
              class: {type: string, description: A reason for refusal}
              total: {type: integer}
    TelemtGates:
      type: object
      properties:
        accepting_new_connections: {type: boolean}
        use_middle_proxy: {type: boolean}
        me_runtime_ready: {type: boolean}
        me2dc_fallback_enabled: {type: boolean}
        reroute_active: {type: boolean, description: The tag is off for some DC}
        route_mode: {type: string, enum: [direct, middle]}
        startup_status: {type: string}
        startup_stage: {type: string}
        startup_progress_pct: {type: number}
    TelemtInitialization:
      type: object
      properties:
        status: {type: string}
        current_stage: {type: string}
        progress_pct: {type: number}
        started_at_epoch_secs: {type: integer}
        degraded: {type: boolean}
        transport_mode: {type: string, enum: [direct, middle_proxy]}
        me:
          type: object
          properties:
            status: {type: string, enum: [skipped, initializing, ready, failed]}
            last_error: {type: string}
    TelemtRanking:
      type: array
      items:
        type: object
        properties:
          username: {type: string}
          current_connections: {type: integer}
          total_octets: {type: integer}
    TelemtConnections:
      type: object
      properties:
        enabled: {type: boolean}
        generated_at_epoch_secs: {type: integer}
        data:
          type: object
          properties:
            totals:
              type: object
              properties:
                current_connections: {type: integer}
                current_connections_me: {type: integer}
                current_connections_direct: {type: integer}
                active_users: {type: integer}
            top:
              type: object
              properties:
                limit: {type: integer}
                by_connections: {$ref: "#/components/schemas/TelemtRanking"}
                by_throughput: {$ref: "#/components/schemas/TelemtRanking"}
            telemetry:
              type: object
              properties:
                user_enabled: {type: boolean}
                throughput_is_cumulative: {type: boolean}
    TelemtUpstreams:
      type: object
      properties:
        enabled: {type: boolean}
        generated_at_epoch_secs: {type: integer}
        summary:
          type: object
          properties:
            configured_total: {type: integer}
            healthy_total: {type: integer}
            unhealthy_total: {type: integer}
            direct_total: {type: integer}
            socks4_total: {type: integer}
            socks5_total: {type: integer}
            shadowsocks_total: {type: integer}
        upstreams:
          type: array
          items:
            type: object
            properties:
              upstream_id: {type: integer}
              route_kind: {type: string, enum: [direct, socks5]}
              address: {type: string}
              weight: {type: integer}
              healthy: {type: boolean, description: True also for a way out that is not probed}
              dc:
                type: array
                items:
                  type: object
                  properties:
                    dc: {type: integer}
                    ip_preference: {type: string, enum: [unknown, unavailable]}
    TelemtDCs:
      type: object
      properties:
        middle_proxy_enabled: {type: boolean, description: There is an ad tag to carry}
        reason: {type: string}
        generated_at_epoch_secs: {type: integer}
        dcs:
          type: array
          items:
            type: object
            properties:
              dc: {type: integer}
              alive_writers: {type: integer}
              required_writers: {type: integer}
              coverage_pct: {type: number}
    TelemtWriters:
      type: object
      properties:
        middle_proxy_enabled: {type: boolean, description: There is an ad tag to carry}
        reason: {type: string}
        generated_at_epoch_secs: {type: integer}
        summary:
          type: object
          properties:
            configured_dc_groups: {type: integer}
            alive_writers: {type: integer}
            required_writers: {type: integer}
            coverage_pct: {type: number}
    TelemtMinimal:
      type: object
      properties:
        enabled: {type: boolean}
        generated_at_epoch_secs: {type: integer}
        data:
          type: object
          properties:
            me_writers: {$ref: "#/components/schemas/TelemtWriters"}
            dcs: {$ref: "#/components/schemas/TelemtDCs"}
    TelemtCounters:
      type: object
      properties:
        generated_at_epoch_secs: {type: integer}
        core: {$ref: "#/components/schemas/Summary"}
    TelemtLimits:
      type: object
      properties:
        timeouts:
          type: object
          properties:
            client_handshake_secs: {type: integer}
            client_first_byte_idle_secs: {type: integer}
            client_keepalive_secs: {type: integer}
        middle_proxy:
          type: object
          properties:
            me2dc_fallback: {type: boolean}
    TelemtPosture:
      type: object
      properties:
        api_read_only: {type: boolean}
        api_whitelist_enabled: {type: boolean}
        api_auth_header_enabled: {type: boolean}
        proxy_protocol_enabled: {type: boolean}
        telemetry_core_enabled: {type: boolean}
        telemetry_user_enabled: {type: boolean}
        api_whitelist_entries: {type: integer}
        log_level: {type: string, enum: [debug, normal, silent]}
    TelemtWhitelist:
      type: object
      properties:
        enabled: {type: boolean}
        generated_at_epoch_secs: {type: integer}
        entries_total: {type: integer}
        entries: {$ref: "#/components/schemas/Strings"}
    TelemtEvents:
      type: object
      properties:
        enabled: {type: boolean}
        generated_at_epoch_secs: {type: integer}
        data:
          type: object
          properties:
            events:
              type: array
              items:
                type: object
                properties:
                  seq: {type: integer}
                  ts_epoch_secs: {type: integer}
                  event_type: {type: string, enum: [api.user.create.ok, api.user.patch.ok, api.user.delete.ok]}
                  context: {type: string, description: Holds a user's name. Escape it where you show it.}
    TelemtUnavailable:
      type: object
      properties:
        enabled: {type: boolean}
        generated_at_epoch_secs: {type: integer}
        reason: {type: string}
        data: {type: object, nullable: true}
    Links:
      type: object
      required: [classic, secure, tls, tls_domains]
      properties:
        classic: {$ref: "#/components/schemas/Strings"}
        secure: {$ref: "#/components/schemas/Strings"}
        tls: {$ref: "#/components/schemas/Strings"}
        web: {type: array, items: {type: string}, description: "tg://webproxy links; left out unless that mode is on"}
        tls_domains:
          type: array
          description: For the older domains that are still served
          items:
            type: object
            required: [domain, link]
            properties:
              domain: {type: string}
              link: {type: string}
    Backend:
      type: object
      required: [pool, addr, entry, state, healthy, drained, weight, backup, max_conns, active, total, failures, bytes_up, bytes_down]
      properties:
        pool: {type: string}
        addr: {type: string}
        entry: {type: string, description: As the config has it}
        state: {type: string, enum: [up, down, draining, drained, unresolved]}
        healthy: {type: boolean}
        drained: {type: boolean}
        error: {type: string}
        weight: {$ref: "#/components/schemas/Count"}
        backup: {type: boolean}
        max_conns: {type: integer, description: 0 is no limit}
        active: {$ref: "#/components/schemas/Count"}
        total: {$ref: "#/components/schemas/Count"}
        failures: {$ref: "#/components/schemas/Count"}
        bytes_up: {$ref: "#/components/schemas/Count"}
        bytes_down: {$ref: "#/components/schemas/Count"}
    CPU:
      type: object
      description: The host's processor time since boot, in seconds
      required: [busy, total]
      properties:
        busy: {type: number}
        total: {type: number}
    Live:
      type: object
      description: Rates come from two readings that have the same value of started
      required: [version, started, time, connections, users, users_online, bytes_up, bytes_down, cpu, cores, backends, busiest]
      properties:
        version: {type: string}
        started: {type: string, format: date-time}
        time: {type: string, format: date-time}
        connections: {$ref: "#/components/schemas/Count"}
        users: {$ref: "#/components/schemas/Count"}
        users_online: {$ref: "#/components/schemas/Count"}
        bytes_up: {$ref: "#/components/schemas/Count"}
        bytes_down: {$ref: "#/components/schemas/Count"}
        cpu: {$ref: "#/components/schemas/CPU"}
        cores: {type: array, items: {$ref: "#/components/schemas/CPU"}}
        backends: {type: array, items: {$ref: "#/components/schemas/Backend"}}
        busiest:
          type: array
          items:
            type: object
            required: [username, connections, bytes_per_second]
            properties:
              username: {type: string}
              connections: {$ref: "#/components/schemas/Count"}
              bytes_per_second: {type: number}
    AuditEntry:
      type: object
      required: [id, time, via, action, count, changes]
      properties:
        id: {type: integer}
        time: {type: string, format: date-time}
        via: {type: string, enum: [api, command, panel, import, file, adoption, fleet]}
        action: {type: string, enum: [added, changed, removed, adopted]}
        username: {type: string, description: Left out in the summary of a change to more than 100 users}
        count: {type: integer, description: Of users}
        file: {type: string, description: The file that the users come or came from}
        changes:
          type: array
          items:
            type: object
            description: "A value is left out if it is a secret, or differs among a summary's users"
            required: [field]
            properties:
              field: {type: string, description: "A field of User, or secret"}
              from: {nullable: true}
              to: {nullable: true}
    Block:
      type: object
      required: [network, stage, alarm, since, ended, customers, active_customers, usual_percent, others_percent, message, fix]
      properties:
        network: {type: string, description: "A prefix, an AS such as AS64500, all, or small for those with under 5 active customers"}
        name: {type: string, description: "Of the AS"}
        mode: {type: string, enum: [tls, secure, classic, web]}
        stage: {type: string, enum: [hello, reply, freeze, absent]}
        alarm: {type: boolean, description: "It lasts, and is more than a hint"}
        since: {type: string, format: date-time}
        ended: {type: string, format: date-time, nullable: true}
        customers: {type: integer, description: "How many are affected; once it has ended, the most that were"}
        active_customers: {type: integer, description: "Out of how many"}
        usual_percent: {type: integer, description: "The share that stalled in this network's past"}
        others_percent: {type: integer, description: "The share that stalled in other networks when it began"}
        message: {type: string}
        fix: {type: string}
    Edge:
      type: object
      required: [name, self, alive, seen, entry, live]
      properties:
        name: {type: string}
        self: {type: boolean}
        alive: {type: boolean}
        seen: {type: string, format: date-time}
        entry:
          type: object
          nullable: true
          description: All of a link but the secret
          required: [host, host_guessed, port, modes, domain]
          properties:
            host: {type: string}
            host_guessed: {type: boolean}
            host_learnt: {type: boolean, description: The host was learnt by STUN}
            host_error: {type: string, description: Why host and modes are empty}
            port: {type: integer}
            modes: {$ref: "#/components/schemas/Strings"}
            domain: {type: string}
            old_domains: {$ref: "#/components/schemas/Strings"}
            web_server: {type: string, description: "The server of tg://webproxy links, if that mode is on"}
        live:
          nullable: true
          description: Without cores and backends
          allOf: [{$ref: "#/components/schemas/Live"}]
