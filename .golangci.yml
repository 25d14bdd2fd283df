version: "2"

run:
  timeout: 15m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    errorlint:
      # System calls return a bare Errno, and hot paths compare it directly.
      allowed-errors-wildcard:
        - err: golang.org/x/sys/unix.E
          fun: golang.org/x/sys/unix.
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Nothing can be done about a failed close. Code that writes a file still
      # checks it.
      - linters: [errcheck]
        text: 'Error return value of `(.*\.)?(Close|CloseRead|CloseWrite|Rollback|Set(Read|Write)?Deadline)` is not checked'
      # Messages may start with a proper name, such as Telegram or PROXY.
      - linters: [staticcheck]
        text: "ST1005"
      - linters: [bodyclose]
        path: _test\.go

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
