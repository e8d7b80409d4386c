"""An ordinary ClientApp. The review needs nothing from it; the screen needs one query."""

from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fashion import task
from fedwarden_flower import SCREEN_ACTION, screen_reply

app = ClientApp()


@app.train()
def train(message, context):
    partition = context.node_config["partition-id"]
    print(f"Node {context.node_id} trains on partition {partition}.")
    model = {name: array.numpy() for name, array in message.content["arrays"].items()}
    trained, count = task.train(model, partition)
    arrays = ArrayRecord({name: Array(array) for name, array in trained.items()})
    content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": count})})
    return Message(content, reply_to=message)


@app.query(SCREEN_ACTION)
def screen(message, context):
    return screen_reply(message, task.images(context.node_config["partition-id"]))
