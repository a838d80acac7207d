"""These are the built-in fields, for tests that go through all of them."""

from llmprofiles.settings.fields import fields_of

TABLE = fields_of()
SAMPLING = TABLE.sampling
FIELDS = TABLE.specs
DEFAULTS = TABLE.defaults
SPELLINGS = TABLE.spellings
validate = TABLE.validate
