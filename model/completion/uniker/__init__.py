"""UniKER (Cheng et al., EMNLP 2021): alternates Horn-rule inference and embedding training, each aiding the other."""
