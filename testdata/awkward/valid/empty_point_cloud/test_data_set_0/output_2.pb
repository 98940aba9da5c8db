BtotalJ9ŽšApN~@6Š
@