"""A workspace on disk: the manifest, the vault and the ledger. Bytes only, with no torch."""
