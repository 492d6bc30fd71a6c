"""moto's server. Its delete rebuilds a queue with no lock, and can drop what is sent meanwhile."""

from moto.server import main
from moto.sqs.models import Queue

delete_unlocked = Queue.delete_message


def delete_message(queue, receipt_handle):
    with queue._messages_lock:
        delete_unlocked(queue, receipt_handle)


Queue.delete_message = delete_message
main()
