# Drops the third of the request on which the target has the highest loss.
drop_share: 0.3333
