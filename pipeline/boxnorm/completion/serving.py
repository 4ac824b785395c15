"""A saved completion model at work, for the commands and for a server."""

import pandas as pd

from boxnorm.completion.model.factored import FactoredModel
from boxnorm.data.cells import Floats
from boxnorm.errors import InputError
from boxnorm.fitting.serving import Answers, Predictor, Query, Spellings
from boxnorm.io.model_inputs import read_pairs_like
from boxnorm.io.options import check_options


class CompletionPredictor(Predictor[FactoredModel]):
    def __init__(self, model: FactoredModel) -> None:
        super().__init__(model.without_cells())
        names = model.id_names
        self.inputs = dict.fromkeys(
            map(str, names) if all(names) and len(set(names)) == 2 else ("row", "col"), "1"
        )
        self.text = set(self.inputs)
        self.sides = Spellings(model.rows.ids), Spellings(model.cols.ids)

    def predict(self, frame: pd.DataFrame, params: object = None) -> Floats:
        rows, cols = (
            side.of(frame[name]) for side, name in zip(self.sides, self.inputs, strict=True)
        )
        return self.model.predict(rows, cols)[0]

    @staticmethod
    def predict_file(model: FactoredModel, query: Query) -> Answers:
        if query.task_column or query.every_task:
            raise InputError(f"{query.model} has no tasks; leave out --task and --every-task")
        check_options(query.layout, pairs=[query.file])
        rows, cols = read_pairs_like(query.file, query.layout, model.id_names)
        predictions, unknown = model.predict(rows, cols, n_jobs=-1)
        return {"row": rows, "col": cols, "prediction": predictions}, unknown
