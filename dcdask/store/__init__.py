"""The store on disk: immutable parts, and numbered manifests that pin them (docs/format.md)."""
