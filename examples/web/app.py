"""Shelf: a reading list, with a JSON API and one page."""

import os

from flask import Flask, abort, request
from pg8000.native import Connection
from werkzeug.exceptions import HTTPException

LONGEST_TITLE = 80

app = Flask(__name__)


def query(sql, **values):
    host, password = os.getenv("DB_HOST", "localhost"), os.getenv("POSTGRES_PASSWORD", "shelf")
    with Connection("shelf", host=host, password=password) as db:
        rows = db.run(sql, **values)
        names = [column["name"] for column in db.columns]
    return [dict(zip(names, row, strict=True)) for row in rows]


def field(name, kind):
    body = request.get_json()
    if not (isinstance(body, dict) and isinstance(body.get(name), kind)):
        abort(400, f"Give a value for {name}.")
    return body[name]


def the_book(rows):
    return rows[0] if rows else abort(404, "There is no such book.")


@app.errorhandler(HTTPException)
def explain(error):
    return {"error": error.description}, error.code


@app.get("/")
def page():
    return app.send_static_file("index.html")


@app.get("/api/books")
def list_books():
    return query("SELECT * FROM books ORDER BY id")


@app.post("/api/books")
def add_book():
    title = field("title", str).strip()
    if not 0 < len(title) <= LONGEST_TITLE:
        abort(400, f"A title has 1 to {LONGEST_TITLE} characters.")
    sql = "INSERT INTO books (title) VALUES (:title) ON CONFLICT DO NOTHING RETURNING *"
    if not (added := query(sql, title=title)):
        abort(409, "That book is already on the shelf.")
    return added[0], 201


@app.patch("/api/books/<int:number>")
def mark_book(number):
    sql = "UPDATE books SET finished = :finished WHERE id = :number RETURNING *"
    return the_book(query(sql, finished=field("finished", bool), number=number))


@app.delete("/api/books/<int:number>")
def remove_book(number):
    the_book(query("DELETE FROM books WHERE id = :number RETURNING *", number=number))
    return "", 204
