"""The one model behind `split`. docs/policies/split-model.md writes it down."""
