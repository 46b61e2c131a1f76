"""The prompt, the verdict and the proof: what a pass rests on."""
