"""Translates COLMAP's options for extraction and matching to keywords of `to_colmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

Keywords = dict[str, Any]
Translation = Callable[[str], Keywords | None]  # gives None for a value that cannot be honoured

# Close to COLMAP's defaults, so that its mapper is no slower than usual. Our matcher finds more
# matches, so we leave out second orientations, which add matches but no 3D points.
DEFAULTS: Keywords = {
    "preset": "classic",
    "rank": "scale",
    "max_features": 8192,
    "max_size": 3200,
    "max_orientations": 1,
    "local_affine": False,
}


def _switch(text: str) -> bool:
    return bool(click.BOOL.convert(text, None, None))


def _to(keyword: str, convert: Callable[[str], Any] = str) -> Translation:
    return lambda text: {keyword: convert(text)} if text else {}


def _limit(keyword: str) -> Translation:
    """Translate a number, for which -1 stands for the default."""
    return lambda text: {keyword: int(text)} if int(text) > 0 else {}


def _if_on(**keywords: Any) -> Translation:
    return lambda text: keywords if _switch(text) else {}


def _only(value: float) -> Translation:
    """Translate an option that is honoured at this value and no other."""
    convert = _switch if isinstance(value, bool) else float
    return lambda text: {} if abs(convert(text) - value) < 1e-6 else None


def _unneeded(text: str) -> Keywords:
    """Translate an option that does not bear on the result."""
    return {}


def _camera_mode(text: str) -> Keywords | None:
    sharing = {"0": "auto", "1": "single", "2": "folder", "3": "image"}.get(text)
    return {"cameras": sharing} if sharing else _only(-1)(text)


def _gpu_index(text: str) -> Keywords | None:
    return {"device": int(text)} if text.isdecimal() else {} if text == "-1" else None


def _normalization(text: str) -> Keywords:
    return {"normalization": text.lower().removeprefix("l1_")}


def _in(sections: str, **options: Translation) -> dict[str, Translation]:
    return {f"{each}.{name}": options[name] for each in sections.split() for name in options}


_COMMON = {
    "database_path": _unneeded,
    **dict.fromkeys(("random_seed", "default_random_seed"), _unneeded),
    **dict.fromkeys(("log_to_stderr", "log_level", "log_target", "log_color"), _unneeded),
}
# COLMAP 3.13 moved these from the Sift sections to the Feature sections.
_DEVICE = {"use_gpu": _only(True), "gpu_index": _gpu_index, "num_threads": _only(-1)}
_EXTRACTOR = {
    "image_path": _unneeded,
    "image_list_path": _to("image_list"),
    "camera_mode": _camera_mode,
    "descriptor_normalization": _normalization,
    "FeatureExtraction.type": _unneeded,  # any but SIFT goes to the real program
    **_in(
        "ImageReader",
        camera_model=_to("camera_model"),
        camera_params=_to("camera_params"),
        single_camera=_if_on(cameras="single"),
        single_camera_per_folder=_if_on(cameras="folder"),
        single_camera_per_image=_if_on(cameras="image"),
        mask_path=_to("masks"),
        camera_mask_path=_to("mask"),
        existing_camera_id=_only(-1),
        default_focal_length_factor=_only(1.2),
    ),
    **_in("SiftExtraction FeatureExtraction", **_DEVICE, max_image_size=_limit("max_size")),
    **_in(
        "SiftExtraction",
        max_num_features=_limit("max_features"),
        first_octave=_to("first_octave", int),
        num_octaves=_limit("octaves"),
        octave_resolution=_to("levels", int),
        peak_threshold=_to("peak_threshold", float),
        edge_threshold=_to("edge_threshold", float),
        max_num_orientations=_to("max_orientations", int),
        upright=_to("upright", _switch),
        estimate_affine_shape=_to("affine_shape", _switch),
        domain_size_pooling=_to("domain_size_pooling", _switch),
    ),
}
_VERIFICATION = {
    "max_error": _to("max_error", float),
    "min_num_inliers": _to("min_inliers", int),
    "multiple_models": _only(False),
    "compute_relative_pose": _only(False),
}
_MATCHER = {
    "FeatureMatching.type": _unneeded,
    **_in("SiftMatching FeatureMatching", **_DEVICE, guided_matching=_to("guided", _switch)),
    "SiftMatching.cpu_brute_force_matcher": _if_on(exact=True),
    **_in("SiftMatching", max_ratio=_to("ratio", float), cross_check=_only(True)),
    **_in("SiftMatching TwoViewGeometry", **_VERIFICATION),  # they moved in 3.9
    **_in(
        "TwoViewGeometry",
        filter_stationary_matches=_to("ignore_stationary", _switch),
        stationary_matches_max_error=_only(4),
        detect_watermark=_only(True),
    ),
}
# The commands that are served, each with its options and its `pairs`.
COMMANDS: dict[str, tuple[dict[str, Translation], str]] = {
    "feature_extractor": (_COMMON | _EXTRACTOR, "none"),
    "exhaustive_matcher": (
        _COMMON | _MATCHER | _in("ExhaustiveMatching", block_size=_unneeded),
        "exhaustive",
    ),
    "sequential_matcher": (
        _COMMON
        | _MATCHER
        | _in(
            "SequentialMatching",
            overlap=_to("neighbours", int),
            quadratic_overlap=_only(True),
            expand_rig_images=_only(True),
            loop_detection=_if_on(pairs="sequential,retrieval"),
            vocab_tree_path=_unneeded,  # the vocabulary is learned from the photos
        ),
        "sequential",
    ),
    "spatial_matcher": (
        _COMMON
        | _MATCHER
        | _in("SpatialMatching", max_num_neighbors=_to("neighbours", int), ignore_z=_only(True)),
        "spatial",
    ),
    "vocab_tree_matcher": (
        _COMMON
        | _MATCHER
        | _in("VocabTreeMatching", num_images=_to("neighbours", int), vocab_tree_path=_unneeded),
        "retrieval",
    ),
    "matches_importer": (
        _COMMON | _MATCHER | {"match_list_path": _to("pairs", Path), "match_type": _unneeded},
        "none",
    ),
}


def parse(words: Sequence[str]) -> dict[str, str]:
    """Read options that are written as `--name value` or `--name=value`."""
    options, rest = {}, iter(words)
    for word in rest:
        name, equals, value = word.removeprefix("--").partition("=")
        following = value if equals else next(rest, None)
        if not word.startswith("--") or following is None:
            raise click.UsageError(f"expected --option value, not {word}")
        options[name] = following
    return options


def translate(command: str, options: dict[str, str]) -> tuple[Keywords, list[str]]:
    """Return the keywords for a command's options, and the options that cannot be honoured."""
    table, pairs = COMMANDS[command]
    keywords: Keywords = {"pairs": pairs}
    ignored = []
    for name, value in options.items():
        try:
            translated = table[name](value) if name in table else None
        except (ValueError, click.BadParameter):
            raise click.UsageError(f"--{name} cannot be {value!r}") from None
        if translated is None:
            ignored.append(f"--{name} {value}")
        keywords |= translated or {}
    return keywords, ignored
