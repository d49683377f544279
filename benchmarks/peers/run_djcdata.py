"""DeepJetCore's data layer."""

from djcdata import SimpleArray, TrainData
from djcdata.dataPipeline import TrainDataGenerator
from padded import padded_jets
from serving import BATCH, FILES, OUT, serve

STORED = [str(OUT / "data" / f"{number}.djctd") for number in range(len(FILES))]


class Jets(TrainData):
    def convertFromSourceFile(self, filename, weighterobjects, istraining):
        jets, labels = padded_jets(filename)
        self.rows = len(jets)
        return [SimpleArray(jets, name="jets")], [SimpleArray(labels[:, None], name="label")], []


def convert():
    (OUT / "data").mkdir(exist_ok=True)
    rows = 0
    for source, stored in zip(FILES, STORED, strict=True):
        data = Jets()
        data.writeFromSourceFile(source, {}, True, stored)
        rows += data.rows
    return rows


def batches(shuffle):
    generator = TrainDataGenerator()
    generator.setBatchSize(BATCH)
    generator.setFileList(STORED)
    if shuffle:
        generator.shuffleFileList()
    generator.prepareNextEpoch()
    return (features[0] for features, _ in generator.feedNumpyData())


serve(lambda: next(batches(False)), convert=convert, load=lambda: sum(map(len, batches(True))))
