"""The algorithms, and the classes for writing your own."""

from fedgauge.algorithms.apfl import APFL
from fedgauge.algorithms.clustered_fl import ClusteredFL
from fedgauge.algorithms.contextualization import Contextualization
from fedgauge.algorithms.core import Algorithm, Clients, Personal, Setup, Shared, Step, Update
from fedgauge.algorithms.core.messages import Cohort
from fedgauge.algorithms.data_interpolation import DataInterpolation
from fedgauge.algorithms.ditto import Ditto
from fedgauge.algorithms.fedadam import FedAdam, FedYogi
from fedgauge.algorithms.fedala import FedALA
from fedgauge.algorithms.fedamp import FedAMP
from fedgauge.algorithms.fedavg import FedAvg
from fedgauge.algorithms.fedavgm import FedAvgM
from fedgauge.algorithms.fedbabu import FedBABU
from fedgauge.algorithms.fedbn import FedBN
from fedgauge.algorithms.feddyn import FedDyn
from fedgauge.algorithms.fedem import FedEM
from fedgauge.algorithms.fedfomo import FedFomo
from fedgauge.algorithms.fedgh import FedGH
from fedgauge.algorithms.fedlc import FedLC
from fedgauge.algorithms.fedmd import FedMD
from fedgauge.algorithms.fedmedian import FedMedian, FedTrimmedMean
from fedgauge.algorithms.fednova import FedNova
from fedgauge.algorithms.fedntd import FedNTD
from fedgauge.algorithms.fedpac import FedPAC
from fedgauge.algorithms.fedper import FedPer
from fedgauge.algorithms.fedproto import FedProto
from fedgauge.algorithms.fedprox import FedProx
from fedgauge.algorithms.fedrep import FedRep
from fedgauge.algorithms.fedrod import FedRoD
from fedgauge.algorithms.fedsam import FedSAM
from fedgauge.algorithms.fedsplit import FedSplit
from fedgauge.algorithms.fomaml import FOMAML
from fedgauge.algorithms.ifca import IFCA
from fedgauge.algorithms.imaml import IMAML
from fedgauge.algorithms.knn_per import KNNPer
from fedgauge.algorithms.l2gd import L2GD
from fedgauge.algorithms.lg_fedavg import LGFedAvg
from fedgauge.algorithms.local_update import LocalUpdate
from fedgauge.algorithms.maml import MAML
from fedgauge.algorithms.moon import MOON
from fedgauge.algorithms.mr_mtl import MRMTL
from fedgauge.algorithms.per_fedavg import PerFedAvg
from fedgauge.algorithms.pfedme import PFedMe
from fedgauge.algorithms.pooled import Pooled
from fedgauge.algorithms.qfedavg import QFedAvg
from fedgauge.algorithms.reptile import Reptile
from fedgauge.algorithms.scaffold import Scaffold
from fedgauge.algorithms.separate import Separate
from fedgauge.engines.batches import Batches
from fedgauge.models.layout import Layout

__all__ = [
    "APFL",
    "FOMAML",
    "IFCA",
    "IMAML",
    "L2GD",
    "MAML",
    "MOON",
    "MRMTL",
    "Algorithm",
    "Batches",
    "Clients",
    "ClusteredFL",
    "Cohort",
    "Contextualization",
    "DataInterpolation",
    "Ditto",
    "FedALA",
    "FedAMP",
    "FedAdam",
    "FedAvg",
    "FedAvgM",
    "FedBABU",
    "FedBN",
    "FedDyn",
    "FedEM",
    "FedFomo",
    "FedGH",
    "FedLC",
    "FedMD",
    "FedMedian",
    "FedNTD",
    "FedNova",
    "FedPAC",
    "FedPer",
    "FedProto",
    "FedProx",
    "FedRep",
    "FedRoD",
    "FedSAM",
    "FedSplit",
    "FedTrimmedMean",
    "FedYogi",
    "KNNPer",
    "LGFedAvg",
    "Layout",
    "LocalUpdate",
    "PFedMe",
    "PerFedAvg",
    "Personal",
    "Pooled",
    "QFedAvg",
    "Reptile",
    "Scaffold",
    "Separate",
    "Setup",
    "Shared",
    "Step",
    "Update",
]
