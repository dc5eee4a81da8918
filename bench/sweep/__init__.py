"""Every estimator beside scikit-learn, across shapes, forms of input and options: python -m bench.sweep"""
