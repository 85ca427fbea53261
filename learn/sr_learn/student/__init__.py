"""Distillation: student packs trained on a teacher's answers to fixed questions about unlabelled texts."""
