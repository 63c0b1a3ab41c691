PRAGMA user_version = 2;
PRAGMA application_id = 1668577382;
BEGIN TRANSACTION;
CREATE TABLE deletions (key TEXT PRIMARY KEY, generation INTEGER NOT NULL);
CREATE TABLE entries (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL,
    turn INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
    memory INTEGER REFERENCES memories ON DELETE CASCADE,
    day INTEGER NOT NULL, asks INTEGER NOT NULL, is_latin INTEGER NOT NULL,
    periods BLOB NOT NULL, terms BLOB NOT NULL
);
INSERT INTO "entries" VALUES(1,'李',1,NULL,739976,0,0,X'',X'D3F0523AF49984ED6F0DA630C2C392F3');
INSERT INTO "entries" VALUES(2,'李',2,NULL,739976,0,1,X'',X'');
CREATE TABLE inputs (
    user TEXT NOT NULL, session TEXT NOT NULL, agent TEXT NOT NULL, client TEXT NOT NULL,
    name TEXT NOT NULL, expires REAL, digest TEXT, value TEXT NOT NULL, content BLOB,
    UNIQUE (user, session, agent, client, name)
);
CREATE TABLE jobs (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    turn INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
    user TEXT NOT NULL, session TEXT NOT NULL, client TEXT NOT NULL,
    flow TEXT NOT NULL, agent TEXT NOT NULL, kind TEXT NOT NULL, details TEXT NOT NULL,
    holder TEXT, held_until REAL NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0, error TEXT
);
CREATE TABLE links (
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    other INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    PRIMARY KEY (memory, other)
);
CREATE TABLE memories (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    turn INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
    user TEXT NOT NULL, agent TEXT NOT NULL, client TEXT NOT NULL, public INTEGER NOT NULL,
    superseded_by INTEGER REFERENCES memories ON DELETE SET NULL,
    text TEXT NOT NULL
);
CREATE TABLE notes (
    user TEXT NOT NULL, scope TEXT NOT NULL, agent TEXT NOT NULL, client TEXT NOT NULL,
    name TEXT NOT NULL, session TEXT NOT NULL, public INTEGER NOT NULL,
    at TEXT NOT NULL, moment REAL NOT NULL, expires REAL, value TEXT NOT NULL,
    PRIMARY KEY (user, scope, agent, client, name)
);
INSERT INTO "notes" VALUES('李','','order','','plan','s',0,'2026-12-26T07:13:37.722927+00:00',1.79826921772292709351e+09,NULL,'"{\"items\": [\"tea\", \"\u8336\"]}"');
CREATE TABLE summaries (
    user TEXT NOT NULL, session TEXT NOT NULL, agent TEXT NOT NULL, client TEXT NOT NULL,
    recipe TEXT NOT NULL, through INTEGER NOT NULL, text TEXT NOT NULL,
    PRIMARY KEY (user, session, agent, client, recipe)
);
CREATE TABLE tool_results (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    turn INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
    call_id TEXT NOT NULL, content TEXT NOT NULL
);
CREATE TABLE tool_uses (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL, session TEXT NOT NULL, id TEXT NOT NULL, query TEXT NOT NULL,
    agent TEXT NOT NULL, client TEXT NOT NULL, public INTEGER NOT NULL,
    step TEXT NOT NULL, tool TEXT NOT NULL, at TEXT NOT NULL, moment REAL NOT NULL, expires REAL,
    arguments TEXT NOT NULL, result TEXT NOT NULL,
    UNIQUE (user, session, id)
);
INSERT INTO "tool_uses" VALUES(1,'李','s','fc33f92994344f2392e64cbbb9749470','a5650a57f73d4ad399c2021cf858ad0a','order','',0,'confirm','reserve','2026-12-26T07:13:37.652113+00:00',1.79826921765211296087e+09,NULL,'{"item": "tea"}','reserved');
INSERT INTO "tool_uses" VALUES(2,'李','s','e451c23df80b4e4f8154cd3dd41a1b29','ef10fc17c7f64da7a33576efe99d8903','order','',0,'confirm','reserve','2026-12-26T07:13:38.089211+00:00',1.79826921808921098714e+09,NULL,'{"item": "tea"}','reserved');
CREATE TABLE turns (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL, session TEXT NOT NULL, id TEXT NOT NULL,
    agent TEXT NOT NULL, client TEXT NOT NULL, public INTEGER NOT NULL,
    role TEXT NOT NULL, name TEXT, at TEXT NOT NULL, moment REAL NOT NULL, expires REAL,
    tool_calls TEXT, content TEXT NOT NULL,
    UNIQUE (user, session, id)
);
INSERT INTO "turns" VALUES(1,'李','s','a5650a57f73d4ad399c2021cf858ad0a-user','order','',0,'user',NULL,'2026-12-26T07:13:37.722927+00:00',1.79826921772292685512e+09,NULL,NULL,'我要茶');
INSERT INTO "turns" VALUES(2,'李','s','a5650a57f73d4ad399c2021cf858ad0a-assistant','order','',0,'assistant',NULL,'2026-12-26T07:13:37.722927+00:00',1.79826921772292685512e+09,NULL,NULL,'Done.');
CREATE TABLE users (key TEXT PRIMARY KEY, generation INTEGER NOT NULL, revision INTEGER NOT NULL);
INSERT INTO "users" VALUES('ecf84f960a88692986e659d779781933',0,1798269218092101443);
CREATE TABLE vectors (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    user TEXT NOT NULL, model TEXT NOT NULL, vector BLOB NOT NULL,
    UNIQUE (entry, model)
);
CREATE INDEX turns_in_order ON turns (user, session, moment);
CREATE INDEX turns_expiring ON turns (expires) WHERE expires IS NOT NULL;
CREATE INDEX tool_results_of_turn ON tool_results (turn);
CREATE INDEX notes_expiring ON notes (expires) WHERE expires IS NOT NULL;
CREATE INDEX inputs_expiring ON inputs (expires) WHERE expires IS NOT NULL;
CREATE INDEX memories_of_turn ON memories (turn);
CREATE INDEX memories_of_user ON memories (user);
CREATE INDEX memories_superseded ON memories (superseded_by);
CREATE INDEX links_to ON links (other);
CREATE INDEX entries_of_user ON entries (user);
CREATE INDEX entries_of_turn ON entries (turn);
CREATE INDEX entries_of_memory ON entries (memory) WHERE memory IS NOT NULL;
CREATE INDEX vectors_of_user ON vectors (user, model);
CREATE INDEX jobs_of_user ON jobs (user, flow, agent, kind);
CREATE INDEX jobs_of_turn ON jobs (turn);
CREATE INDEX tool_uses_in_order ON tool_uses (user, session, moment);
CREATE INDEX tool_uses_expiring ON tool_uses (expires) WHERE expires IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('tool_uses',2);
INSERT INTO "sqlite_sequence" VALUES('turns',2);
INSERT INTO "sqlite_sequence" VALUES('entries',2);
COMMIT;
