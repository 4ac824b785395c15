"""What earlier formats recorded, in today's terms. Nothing is changed on disk."""

import hashlib
import posixpath
from contextlib import suppress
from tomllib import TOMLDecodeError
from typing import Any

from boxnorm.settings.toml_text import rebuilt
from boxnorm.storage.manifest import Manifest


def lifted_facts(manifest: Manifest) -> dict[str, Any]:
    """An archive's facts. Stores of every format are read as they are."""
    facts = dict(manifest.get("facts", {}))
    if "validation_rmse" in facts:  # a checkpoint, from when there was no other metric
        facts["validation"] = facts.pop("validation_rmse")
    if manifest.get("format") in (1, 2) and "summary" in facts:  # a model
        summary = facts["summary"]
        if "n_added" in summary:  # which of its own cells the updates brought was not recorded
            facts["added"] = ""
        if "n_test" in summary and "n_test_unknown" not in summary:
            facts["summary"] = summary | {"holdout_kept": True}
        if "store" in facts:  # a guess, which the fingerprint checks: they lie side by side
            name = posixpath.basename(facts["store"]["origin"]["store"])
            facts["store"] = facts["store"] | {"relative": f"../{name}"}
    return facts


def earlier_digest(header: bytes, content: memoryview, recorded: str) -> str | None:
    """The SHA-256 of an array of numbers, if its `recorded` hash is one, as in format 1."""
    hashed = hashlib.sha256(header)
    if len(recorded) != 2 * hashed.digest_size:
        return None
    hashed.update(content)
    return hashed.hexdigest()


def lifted_document(content: dict[str, Any], version: int) -> dict[str, Any]:
    """A file of a job's folder. Format 1 has recipes with their comments, and no `overwrite`."""
    if version < 2 and "recipe" in content:
        content["recipe"]["text"] = without_comments(content["recipe"]["text"])
        content["replaces"] = None
        for _, settings, _ in content["recipe"]["models"]:  # whatever the test's split was
            settings["split_by"] = "cell"
    if "recipe" in content and "problem" not in (recipe := content["recipe"]):  # before clicks
        has_tasks = "fit_intercept" in recipe["models"][0][1]
        recipe["problem"] = "multitask" if has_tasks else "completion"
        recipe["data"]["implicit"] = None if has_tasks else False
    if version < 2 and "recipe.toml" in (files := content.get("run", {}).get("files", {})):
        files["recipe.toml"] = without_comments(files["recipe.toml"])
    return content


def without_comments(text: str | None) -> str:
    with suppress(TOMLDecodeError):
        return rebuilt(text) if text else ""
    return ""
