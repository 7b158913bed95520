"""`serve --engine`: unsee keeps the keys, the choice of memories and the ledger, and llama.cpp or vLLM decodes."""
