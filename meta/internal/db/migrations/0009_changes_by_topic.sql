-- A new topic looks for the deletion of an earlier one with its name.
CREATE INDEX changes_by_topic ON changes (topic, number);
