"""`abduce train`: supervised fine-tuning (SFT), and then PPO with rewards computed on the graph."""
