"""A WSGI application that runs ?count= statements, each with the request's own mark for a name."""

import importlib
import os
import ssl
import urllib.parse

import pymysql


def connect():
    if "DB_POSTGRES" in os.environ:
        return importlib.import_module("psycopg").connect(os.environ["DB_POSTGRES"], autocommit=True)
    where = {"host": os.environ["DB_HOST"], "port": int(os.environ["DB_PORT"])}
    where["unix_socket"] = os.environ["DB_SOCKET"]
    if os.environ["DB_TLS"]:
        where["ssl"] = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        where["ssl"].check_hostname, where["ssl"].verify_mode = False, ssl.CERT_NONE
    return pymysql.connect(user="tester", password="login-secret", database="shop", **where)


# Any thread may take any of them.
pool = []


def application(environ, start_response):
    query = dict(urllib.parse.parse_qsl(environ["QUERY_STRING"]))
    try:
        connection = pool.pop()
    except IndexError:
        connection = connect()
    for number in range(int(query.get("count", 0))):
        connection.cursor().execute(f"SELECT {number} AS {query['mark']}")
    pool.append(connection)
    body = str(os.getpid()).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
