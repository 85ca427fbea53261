"""The d3 family: a Qwen3.5 backbone whose last token is read out as one logit for each option code."""
