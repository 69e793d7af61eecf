"""The F-shape classifier: atlas registration of GCIPL thickness, then PCA and an SVM."""
