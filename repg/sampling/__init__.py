"""The sampler, the baselines that ride on it, and the hook for diffusers pipelines."""
