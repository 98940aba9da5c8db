version: "2"
linters:
  default: standard
  enable: [errorlint, misspell, unconvert, unparam, wastedassign]
  settings:
    misspell:
      ignore-rules: [propogation] # as cuDNN's header spells it
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
