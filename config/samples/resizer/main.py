"""Shrinks the image in the request's body to at most `?width=` pixels a side, as a PNG."""

import io

from flask import Response, request
from PIL import Image, UnidentifiedImageError


def main() -> Response:
    width = max(1, request.args.get("width", 256, type=int))
    try:
        image = Image.open(io.BytesIO(request.get_data()))
    except UnidentifiedImageError:
        return Response("the body is not an image\n", 400)
    image.thumbnail((width, width))
    result = io.BytesIO()
    image.convert("RGBA").save(result, "PNG")
    return Response(result.getvalue(), mimetype="image/png")
