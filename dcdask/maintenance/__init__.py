"""Looking after a store once it is written (docs/stores.md)."""
