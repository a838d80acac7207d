"""What holds a reply to a shape: GBNF grammars and JSON Schemas."""
