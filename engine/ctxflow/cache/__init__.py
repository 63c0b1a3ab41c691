"""Caches values between runs, and shares computations between concurrent runs."""
