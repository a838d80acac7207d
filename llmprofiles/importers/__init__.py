"""Other tools' presets: one module reads each format to a layer. `registry` lists them."""
