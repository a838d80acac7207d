"""Views of a resolution in other tools' formats."""
