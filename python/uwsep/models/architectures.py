"""The registry of networks. Importing it loads PyTorch."""

from uwsep.models.embedding import EmbeddingNetwork
from uwsep.models.network import Network
from uwsep.models.stems.network import StemNetwork
from uwsep.models.user_module import ModuleNetwork
from uwsep.models.waveform.end_to_end import EndToEndNetwork
from uwsep.models.waveform.least_squares import FilterNetwork
from uwsep.models.waveform.physics import PhysicsNetwork

ARCHITECTURES: dict[str, type[Network]] = {
    "embedding": EmbeddingNetwork,
    "end-to-end": EndToEndNetwork,
    "filter": FilterNetwork,
    "module": ModuleNetwork,
    "physics": PhysicsNetwork,
    "stems": StemNetwork,
}
"""Model files hold these names, so none may change."""
