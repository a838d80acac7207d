- id: llmprof-check
  name: llmprof check
  description: Finds errors, and settings that have no effect, in sampling profiles and grammars.
  entry: llmprof check
  language: python
  files: (^|/)profiles/.*\.(ya?ml|json)$|\.gbnf$
  # One process reports a fault in a shared parent once.
  require_serial: true
