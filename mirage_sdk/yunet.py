"""Pickles from 0.4.0 name the detector by this module."""

from mirage_sdk.detection.yunet import YuNetDetector

__all__ = ["YuNetDetector"]
