CREATE TABLE books (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    title text NOT NULL,
    finished boolean NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX books_title ON books (lower(title));
