import logging

from boxnorm.io.remarks import diverted

log = logging.getLogger("boxnorm")


def test_diversions_nest(caplog):
    with diverted() as outer:
        with diverted() as inner:
            log.warning("first")
        log.warning("second")
    log.warning("third")
    assert (inner, outer) == ([(logging.WARNING, "first")], [(logging.WARNING, "second")])
    assert caplog.messages == ["third"]
