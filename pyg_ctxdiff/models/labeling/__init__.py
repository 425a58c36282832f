"""The labelling loop on a graph: what to label, which labels are wrong, how sure a class is."""
