"""Study files: TOML in, a plan out."""
