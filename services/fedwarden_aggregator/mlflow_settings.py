"""The `[aggregator.mlflow]` section."""

from pydantic import Field, SecretStr

from fedwarden.config.settings import Section


class MlflowSettings(Section):
    """Where the aggregator logs its rounds. MLflow's own variables give any credentials."""

    tracking_uri: SecretStr
    """The tracking server, such as `https://mlflow.example.org`."""
    experiment: str = Field("fedwarden", min_length=1)
    """The experiment's name. It is created if it does not exist."""
    site_metrics: bool = True
    """Log each site's own figures too, beside the overall ones."""
