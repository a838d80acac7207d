description: Output that is one JSON object. Add a json_schema of your own to fix its keys.
extends: precise.yaml
json_schema: {type: object}
