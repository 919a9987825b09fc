"""Pretrained networks from Hugging Face as workloads, and what it costs to verify them."""
