-- lost_store is set while a node's requests to the store get no success. Another node then takes it over.
ALTER TABLE nodes ADD COLUMN lost_store BOOLEAN NOT NULL DEFAULT FALSE;
