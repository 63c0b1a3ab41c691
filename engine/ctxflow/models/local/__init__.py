"""The embedded model: Llama-architecture weights run by CTranslate2."""
