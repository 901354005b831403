"""Diffusion models behind one interface."""

from .catalogue import find_model, load_classifier
from .denoiser import Denoiser, Prediction
from .model import Model, ModelCard
from .vae import Vae

__all__ = ["Denoiser", "Model", "ModelCard", "Prediction", "Vae", "find_model", "load_classifier"]
