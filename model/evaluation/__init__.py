"""The evaluation protocol of Bai et al. (2024), and the scores that they published."""
