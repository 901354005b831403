"""Diffusion models behind one interface."""

from .catalogue import find_model, load_classifier
from .model import Denoiser, Model, ModelCard, Prediction
from .vae import Vae

__all__ = ["Denoiser", "Model", "ModelCard", "Prediction", "Vae", "find_model", "load_classifier"]
